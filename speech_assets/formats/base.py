"""What a format is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from speech_assets import recipe as recipes
from speech_assets.codecs import CodecSpec
from speech_assets.rows import SCHEMA, Row, read_tables, write_tables
from speech_assets.store.datasets import ReleaseFile

ROW_GROUP_BYTES = 32 << 20
"""Uncompressed. The Hub's viewer gives up on large row groups."""
SAMPLE_COLUMNS = ("id", "speaker", "duration_s", "audio_hash", "voice")

Record = Mapping[str, Any]
"""One sample as a shard holds it: a row's columns, or a key's members."""


class Expectation(NamedTuple):
    """A claim about one column of a format's facts. By default: that it is 0 in every row."""

    check: str
    column: str
    low: float | None = 0
    high: float | None = 0
    unique: bool = False
    shards_only: bool = False
    """Whether it holds only once samples are selected. Its column may then come from `shard_facts`."""


class Format(ABC):
    """An output. Its `Recipe` class holds the preset's defaults and the format's own settings."""

    Recipe: ClassVar[type[recipes.Recipe]]
    title: ClassVar[str]
    checks: ClassVar[Mapping[str, str]]
    """The name and description of each asset check."""
    columns: ClassVar[Mapping[str, str]]
    """What each column or member of a shard holds."""
    loading: ClassVar[str] = "import datasets; dataset = datasets.load_dataset({path!r})"
    """The line of Python that opens a release."""
    loader: ClassVar[str] = "speech_assets.loaders.rows:Rows"
    """The torch iterable that streams a release. It is given the release and a split."""
    card: ClassVar[str] = "card.md.j2"
    layout: ClassVar[str] = "splits"
    """How samples are dealt into shards: see `stages/layouts.py`."""
    takes_latents: ClassVar[bool] = False
    """Whether its layout reads samples that are already encoded."""
    suffix: ClassVar[str] = ".parquet"
    version: ClassVar[int] = 1
    """Part of every fingerprint. It goes up when the same input would give other bytes."""

    def __init__(self, recipe: Any, spec: CodecSpec, release: Path | None = None) -> None:
        """With a `release`, the format reads that release, and takes what it needs from there."""
        self.recipe = recipe
        self.spec = spec
        self.release = release

    def identity(self) -> Any:
        """Everything besides the samples that decides the rows."""
        settings = self.recipe.public()
        own = settings.keys() - recipes.Recipe.model_fields.keys() | {"preset", "extra_columns"}
        return self.version, self.spec, {name: settings[name] for name in own}

    def admission(self) -> Any:
        """Everything besides the samples that decides `prepare_text` and `admit`."""
        return self.identity()

    def models(self) -> dict[str, str]:
        """The origin of each model that the format itself uses, by its role."""
        return {}

    def prepare_text(self, text: str) -> str:
        return text

    def screen(self, rows: Sequence[Row]) -> None:  # noqa: B027
        """Drops the rows that are unfit whatever their audio, before any is decoded or synthesized."""

    def admit(self, rows: Sequence[Row]) -> None:  # noqa: B027
        """Drops the rows that cannot fit, knowing their `n_frames`, before any reaches the codec."""

    @abstractmethod
    def tokenize(self, rows: Sequence[Row], encodings: Sequence[np.ndarray]) -> pa.Table:
        """The records of these rows. With no rows, an empty table of the same schema."""

    @abstractmethod
    def encoding(self, record: Record) -> np.ndarray:
        """The codes or latent in a record, as the codec gave them."""

    @abstractmethod
    def facts(self, table: pa.Table) -> Mapping[str, Sequence[Any] | np.ndarray]:
        """Measurements of records, one value a record in each column. It must cope with any damage."""

    @abstractmethod
    def expectations(self) -> list[Expectation]:
        """What must hold of the facts."""

    def padding(self) -> dict[str, int]:
        """The columns that a model is given, each with what pads it. Empty if the loader's samples are."""
        return {}

    def write_shard(self, path: Path, tables: Iterable[pa.Table]) -> None:
        write_tables(path, (part for table in tables for part in _row_groups(table)), write_page_index=True)

    def read_shard(self, path: Path) -> Iterator[pa.Table]:
        return read_tables(path)

    def shard_facts(self, path: Path, ids: Sequence[str], name: str) -> list[Any]:
        """A shard's facts as it reads back, a stretch at a time. It should hold `ids`, and will be `name`."""
        return [self.facts(table) for table in self.read_shard(path)]

    def features(self) -> list[dict[str, Any]]:
        """The types of the columns as a card's YAML gives them, where `datasets` would guess them wrongly."""
        return []

    def configs(self, shards: Mapping[str, ReleaseFile]) -> list[dict[str, Any]]:
        """What tells `datasets` and the Hub which shards make which split."""
        usual = {"train": 0, "validation": 1, "test": 2}
        splits = sorted({shard.split or "" for shard in shards.values()}, key=lambda s: (usual.get(s, 3), s))
        files = [{"split": split, "path": f"data/{split}-*{self.suffix}"} for split in splits]
        return [{"config_name": "default", "data_files": files}]

    def side_files(self, encode: Callable[[np.ndarray], np.ndarray]) -> dict[str, bytes]:
        """The files that a release needs beside its shards. `encode` runs the codec on a waveform."""
        return {}

    def extra_columns(self, rows: Sequence[Row]) -> dict[str, pa.Array]:
        """The recipe's `extra_columns`. A corpus's column is text unless its name ends in :int or :float."""
        extras = [row.extras() for row in rows] if self.recipe.extra_columns else []
        columns = {}
        for setting in self.recipe.extra_columns:
            name, _, kind = setting.partition(":")
            if name in SAMPLE_COLUMNS:
                columns[name] = pa.array([getattr(row, name) for row in rows], SCHEMA.field(name).type)
            elif name not in self.columns:
                arrow_type = {"": pa.string(), "int": pa.int64(), "float": pa.float64()}[kind]
                columns[name] = pa.array([_convert(extra.get(name), kind) for extra in extras], arrow_type)
        return columns


def _convert(value: Any, kind: str) -> Any:
    if value is None or (not kind and isinstance(value, str)):
        return value
    if not kind:
        return msgspec.json.encode(value).decode()
    try:
        return float(value) if kind == "float" else int(np.int64(value))
    except (TypeError, ValueError, OverflowError):
        return None


def _row_groups(table: pa.Table) -> Iterator[pa.Table]:
    step = max(1, len(table) * ROW_GROUP_BYTES // max(1, table.nbytes))
    return (table.slice(start, step) for start in range(0, len(table), step))

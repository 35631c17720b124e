"""A sample on its way through the stages. The same columns end up in the ledger."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from speech_assets.sample import Audio, Blob, Drop, Sample


class Row(msgspec.Struct, gc=False):
    id: str
    entry: int = 0
    """The position in its partition of the sample or archive that it came from."""
    source: int = 0
    """Which of the recipe's sources."""
    origin: str | None = None
    """Until `selected` only samples in archives have one, so that a shifted line number changes nothing."""
    text: str = ""
    speaker: str | None = None
    split: str | None = None
    extra: str | None = None
    """The corpus's other columns, as JSON."""
    audio: str | None = None
    """An `Audio`, as JSON."""
    image: str | None = None
    """A `Blob`, as JSON."""
    image_hash: str | None = None
    voice: str | None = None
    """The engine and voice of synthesized speech."""
    speech_key: str | None = None
    """Where the cache holds that speech."""
    audio_hash: str | None = None
    """Of the decoded samples and their rate."""
    sample_rate: int | None = None
    source_duration_s: float | None = None
    trim_start: int | None = None
    trim_end: int | None = None
    duration_s: float | None = None
    """After trimming."""
    heard: str | None = None
    word_error_rate: float | None = None
    n_frames: int | None = None
    n_tokens: int | None = None
    stage: str | None = None
    """The stage that dropped it. The columns from here on are those of a `Drop`."""
    reason: str | None = None
    detail: str | None = None
    value: float | None = None
    limit: float | None = None
    setting: str | None = None

    @property
    def kept(self) -> bool:
        return self.reason is None

    @property
    def clip_key(self) -> str:
        """Names the samples that a model is given."""
        return f"{self.audio_hash}-{self.trim_start}-{self.trim_end}"

    def drop(self, stage: str, drop: Drop) -> None:
        self.stage, self.reason, self.detail = stage, drop.reason, drop.detail
        self.value, self.limit, self.setting = drop.value, drop.limit, drop.setting

    def extras(self) -> dict[str, Any]:
        return msgspec.json.decode(self.extra) if self.extra else {}

    def source_audio(self) -> Audio | None:
        return msgspec.json.decode(self.audio, type=Audio) if self.audio else None

    def source_image(self) -> Blob | None:
        return msgspec.json.decode(self.image, type=Blob) if self.image else None


def from_sample(sample: Sample, source: int, entry: int) -> Row:
    split = sample.split and re.sub(r"[^a-z0-9]+", "_", sample.split.lower())[:64]  # it names files
    row = Row(
        sample.id, entry, source, sample.origin or None, sample.text, sample.speaker or None, split or None
    )
    row.extra, row.audio, row.image = _json(sample.extra), _json(sample.audio), _json(sample.image)
    if sample.drop:
        row.drop("scan", sample.drop)
    return row


def _json(value: Any) -> str | None:
    return msgspec.json.encode(value).decode() if value else None


def _arrow_type(annotation: Any) -> pa.DataType:
    plain = getattr(annotation, "__args__", [annotation])[0]
    return {str: pa.string(), int: pa.int64(), float: pa.float64()}[plain]


SCHEMA = pa.schema([(field.name, _arrow_type(field.type)) for field in msgspec.structs.fields(Row)])
BATCH_ROWS = 512


def to_table(rows: Sequence[Row]) -> pa.Table:
    columns = list(zip(*map(msgspec.structs.astuple, rows), strict=True)) or [()] * len(SCHEMA)
    return pa.Table.from_arrays(
        [pa.array(c, f.type) for c, f in zip(columns, SCHEMA, strict=True)], schema=SCHEMA
    )


def from_record(record: Mapping[str, Any]) -> Row:
    """The row in a record of the ledger, which has other columns too."""
    return Row(**{name: record[name] for name in SCHEMA.names if name in record})


def from_table(table: pa.Table) -> list[Row]:
    return [Row(*values) for values in zip(*(table[name].to_pylist() for name in SCHEMA.names), strict=True)]


def kept_seconds(table: pa.Table) -> float:
    return float(table["duration_s"].filter(table["reason"].is_null()).drop_null().to_numpy().sum())


def read_tables(
    path: Path, columns: Sequence[str] | None = None, without: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """A Parquet file, one row group at a time."""
    with path.open("rb") as file, pq.ParquetFile(file) as reader:
        if without:
            columns = [name for name in columns or reader.schema_arrow.names if name not in without]
        for group in range(reader.num_row_groups):
            yield reader.read_row_group(group, columns, use_threads=False)


def read_ahead(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same tables, each read while the one before is worked on."""
    with ThreadPoolExecutor(1) as aside:
        coming = aside.submit(next, tables, None)
        while (table := coming.result()) is not None:
            coming = aside.submit(next, tables, None)
            yield table


def write_tables(path: Path, tables: Iterable[pa.Table], compression: str = "zstd", **options: Any) -> None:
    """Writes each table as a row group, while the next is made. With none, the schema is that of `Row`."""
    rest = iter(tables)
    first = next(rest, None)
    schema = SCHEMA if first is None else first.schema
    with (
        pq.ParquetWriter(path, schema, compression=compression, **options) as writer,
        ThreadPoolExecutor(1) as aside,
    ):
        while first is not None:
            writing = aside.submit(writer.write_table, first)
            first = next(rest, None)
            writing.result()


def write_work(path: Path, tables: Iterable[pa.Table], compression: str) -> None:
    """`write_tables` for a file that is always read whole. Only lists of ids gain from a dictionary."""
    rest = iter(tables)
    first = list(itertools.islice(rest, 1))
    lists = [
        f"{field.name}.list.element"
        for table in first
        for field in table.schema
        if pa.types.is_list(field.type)
    ]
    write_tables(
        path, itertools.chain(first, rest), compression, use_dictionary=lists, write_statistics=False
    )

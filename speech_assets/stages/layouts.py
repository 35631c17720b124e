"""How a format's samples get from `raw_audio` into shards."""

import functools
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import duckdb
import numpy as np
import pyarrow as pa

from speech_assets.formats.base import Format
from speech_assets.registry import Registry
from speech_assets.rows import Row, read_tables
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.encoded import Encoded
from speech_assets.stages.partitioned import Stage
from speech_assets.stages.raw_audio import RawAudio
from speech_assets.stages.tokenized import Tokenized, records
from speech_assets.store import sql
from speech_assets.store.cache import Cache
from speech_assets.store.work import Stored, Work

LAYOUTS = Registry(
    "layout",
    "speech_assets.layouts",
    {
        "splits": "speech_assets.stages.layouts:Splits",
        "buckets": "speech_assets.stages.buckets.layout:Buckets",
    },
)

Recorder = Callable[[pa.Table], Iterator[pa.Table]]
"""Gives the records of one shard, from its rows of `contents` in order."""


class Layout(ABC):
    stages: ClassVar[Sequence[Stage]]
    """The partitioned stages, in order."""

    def settings(self, dataset: Dataset) -> Any:
        """Everything besides the candidates that decides `place`."""
        return None

    def legend(self, dataset: Dataset) -> str:
        """What the numbers in its notes stand for. The ledger keeps it once, in the file's metadata."""
        return ""

    def caches(self, dataset: Dataset) -> list[Cache]:
        """Those of its own stages."""
        return []

    @abstractmethod
    def footprint(self, dataset: Dataset, rows: Sequence[Row], times: float) -> float:
        """The bytes of cache, work and release for so many times these rows, which are not yet encoded."""

    @abstractmethod
    def place(self, dataset: Dataset, db: duckdb.DuckDBPyConnection) -> None:
        """Makes the table `places` from `candidates`, and gives a verdict on each that gets no place.

        `selected.py` describes the tables.
        """

    @abstractmethod
    def describe(self, dataset: Dataset, db: duckdb.DuckDBPyConnection) -> None:
        """Makes `contents` from `places`. It changes no other table, as the ledger is written meanwhile."""

    @abstractmethod
    def recorder(self, dataset: Dataset) -> Recorder: ...

    def writes_in_workers(self, dataset: Dataset) -> bool:
        """Whether its recorder and format can be sent to workers, and gain by it. If not, threads write."""
        return False


def layout_of(format_class: type[Format]) -> Layout:
    return LAYOUTS.load(format_class.layout)()


class Splits(Layout):
    """A shard for each split of each partition, so that a change to a partition touches no other shard."""

    stages = (RawAudio(), Encoded(), Tokenized())

    def footprint(self, dataset: Dataset, rows: Sequence[Row], times: float) -> float:
        """Random codes stand in for real ones. Codes are kept twice, and so are the records made of them."""
        draws, sizes = np.random.default_rng(0), np.array(dataset.spec.codebook_sizes, np.int16)[:, None]
        codes = [draws.integers(sizes, size=(len(sizes), row.n_frames or 0), dtype=np.int16) for row in rows]
        with tempfile.TemporaryDirectory(prefix="speech-assets-") as scratch:
            dataset.format.write_shard(
                shard := Path(scratch, "shard"), [dataset.format.tokenize(rows, codes)]
            )
            return 2 * times * (shard.stat().st_size + sum(array.nbytes for array in codes))

    def place(self, dataset: Dataset, db: duckdb.DuckDBPyConnection) -> None:
        # A partition's key is hashed because it is made from a sample's id, which may name the speaker.
        db.execute(f"""
            CREATE TABLE places AS
            SELECT part, position, id, split, sha256, size,
                'data/' || split || '-' || md5(partition)[:12] || {sql.quote(dataset.format.suffix)} AS file,
                row_number() OVER (PARTITION BY part, split ORDER BY position) - 1 AS "row"
            FROM candidates JOIN parts USING (part)
        """)

    def describe(self, dataset: Dataset, db: duckdb.DuckDBPyConnection) -> None:
        db.execute("CREATE VIEW contents AS SELECT *, sha256 || position AS content FROM places")

    def recorder(self, dataset: Dataset) -> Recorder:
        return functools.partial(_records_in_partition, dataset.work)


def _records_in_partition(work: Work, places: pa.Table) -> Iterator[pa.Table]:
    partition = Stored(places["sha256"][0].as_py(), places["size"][0].as_py())
    positions, start = places["position"].to_numpy(), 0
    for table in read_tables(work.verified(partition)):
        first, last = np.searchsorted(positions, [start, start + len(table)])
        if first < last:
            yield records(table).take(positions[first:last] - start)
        start += len(table)

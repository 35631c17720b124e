"""What workers do with tars of latents: list their samples, and inspect the few that are chosen."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from speech_assets import blobs
from speech_assets.errors import source_changed
from speech_assets.imports import lasting
from speech_assets.rows import SCHEMA, Row, from_sample, to_table
from speech_assets.sample import Archive, Drop, Rejected, Sample
from speech_assets.sources import Source
from speech_assets.sources.latent_tars import FOUND, Found
from speech_assets.sources.latents import read_latent

TABLE_ROWS = 16_384
FOUND_SCHEMA = pa.schema(
    [
        ("tar", pa.string()),
        ("stamp", pa.string()),
        *((name, pa.int64()) for name in ("offset", "size", "frames")),
        ("seconds", pa.float64()),
        ("scores", pa.binary()),
        ("caption", pa.string()),
        *((name, pa.int64()) for name in ("ref_offset", "ref_size", "ref_frames")),
        ("ref_seconds", pa.float64()),
        ("ref_id", pa.string()),
    ]
)
"""`Found`, as columns beside those of `Row`. A clip of audio gets only `scores` and `caption`."""
WHOLE_SCHEMA = pa.unify_schemas([SCHEMA, FOUND_SCHEMA])
_NOTHING = (None,) * len(FOUND_SCHEMA)


class Listing(NamedTuple):
    source: Source
    source_number: int
    entry: int
    archive: Archive
    file: Path
    """Where the tables are left. A worker would wait much longer for a pipe to take them."""


class Member(NamedTuple):
    tar: str
    offset: int
    size: int
    frames: int
    name: str = "latent"


def list_samples(task: Listing, device: str) -> Path:
    samples = ((sample, task.source_number, task.entry) for sample in task.source.unpack(task.archive))
    # Arrow imports pandas, and the records hold no cycles.
    with lasting(), pa.ipc.new_stream(str(task.file), WHOLE_SCHEMA) as writer:
        for table in tabulate(samples):
            writer.write_table(table)
    return task.file


def take_listed(file: Path) -> Iterator[pa.Table]:
    """The tables that `list_samples` left."""
    with pa.OSFile(str(file)) as opened:
        file.unlink()
        yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(opened))


def tabulate(samples: Iterable[tuple[Sample, int, int]]) -> Iterator[pa.Table]:
    """Samples of latent tars, each with the numbers of its source and its entry."""
    rest = itertools.starmap(_row_and_found, samples)
    while batch := list(itertools.islice(rest, TABLE_ROWS)):
        rows, found = zip(*batch, strict=True)
        table = to_table(rows)
        for field, column in zip(FOUND_SCHEMA, zip(*found, strict=True), strict=True):
            table = table.append_column(field, pa.array(column, field.type))
        yield table


def _row_and_found(sample: Sample, source: int, entry: int) -> tuple[Row, tuple]:
    found = sample.extra.pop(FOUND, None)
    row = from_sample(sample, source, entry)
    if found is None:
        return row, _NOTHING
    if not isinstance(found, Found):  # a list, since the scan stored it
        found = Found(*found)
    row.n_frames, row.duration_s = found.frames, found.seconds
    return row, msgspec.structs.astuple(found)


def read_members(members: Sequence[Member]) -> Iterator[tuple[Member, np.ndarray | Drop]]:
    """Each latent once, in the order in which they lie."""
    for tar, group in itertools.groupby(sorted(set(members)), operator.itemgetter(0)):
        with blobs.open_file(tar, 0) as file:
            read_at = blobs.positioned(file)
            for member in group:
                if len(content := read_at(member.size, member.offset)) < member.size:
                    raise source_changed(tar)
                try:
                    yield member, read_latent(content, member.frames, member.name)
                except Rejected as rejected:
                    yield member, rejected.drop


def inspect(members: Sequence[Member], device: str) -> dict[Member, str | Drop]:
    return {member: got if isinstance(got, Drop) else digest(got) for member, got in read_members(members)}


def digest(latent: np.ndarray) -> str:
    return xxhash.xxh3_128_hexdigest(latent.data)

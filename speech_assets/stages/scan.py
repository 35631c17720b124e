"""`scan`: lists the corpus without decoding audio, and cuts it into partitions."""

import functools
import itertools
import operator
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from speech_assets import blobs
from speech_assets.errors import SpeechAssetsError
from speech_assets.rows import BATCH_ROWS, read_tables, write_tables
from speech_assets.sample import Archive, Drop, Sample
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.partitions import Unit, cut, partition_key
from speech_assets.store import sql
from speech_assets.store.datasets import DatasetStore
from speech_assets.store.work import Stored

LISTING_ROWS = 20_000
LISTING = pa.schema(
    [("unit", pa.string()), ("weight", pa.int64()), ("origin", pa.string()), ("entry", pa.binary())]
)
ORIGINS = pa.schema([("partition", pa.string()), ("entry", pa.int64()), ("origin", pa.string())])


class Entry(msgspec.Struct, array_like=True, gc=False):
    """A sample or an archive, with the stamps of its files. A stamp of None is a missing file."""

    source: int
    sample: Sample | None
    archive: Archive | None
    stamp: str | None
    image_stamp: str | None = None


class Partition(msgspec.Struct, frozen=True):
    key: str
    file: Stored
    entries: int
    weight: int


class Scan(msgspec.Struct, frozen=True):
    token: str
    """New at every scan, so that what failed after the last one is tried again."""
    attended: bool
    """Whether the caller runs the later stages itself. If not, the sensor does."""
    partitions: list[Partition]
    origins: Stored
    """Where each entry came from. Kept apart, since one added line renumbers all those after it."""
    archives: int
    dropped: dict[str, int]

    def partition(self, key: str) -> Partition | None:
        return next((partition for partition in self.partitions if partition.key == key), None)


def last_scan(store: DatasetStore) -> Scan | None:
    return store.work.receipt("scan", "last", Scan)


def scan(dataset: Dataset, *, attended: bool = True) -> Scan:
    work, tally, partitions = dataset.work, Counter[str](), []

    def origins(listing: Path) -> Iterator[pa.Table]:
        for run in cut(_sorted_units(listing), dataset.recipe.partition_size):
            _, weights, places, entries = zip(*(line for unit in run for line in unit.content), strict=True)
            table = pa.table({"entry": pa.array(entries, pa.binary())})
            stored = work.add(functools.partial(pq.write_table, table, row_group_size=BATCH_ROWS))
            key = partition_key(run[0].name)
            partitions.append(Partition(key, stored, len(entries), sum(weights)))
            yield pa.table([[key] * len(places), range(len(places)), places], schema=ORIGINS)

    dataset.progress.note("scanning")
    with tempfile.TemporaryDirectory(prefix="speech-assets-") as scratch:
        listing, lines = Path(scratch, "listing.parquet"), _list(dataset, tally)
        batches = iter(lambda: list(itertools.islice(lines, LISTING_ROWS)), [])
        write_tables(listing, (pa.table(list(zip(*batch, strict=True)), schema=LISTING) for batch in batches))
        with dataset.exclusive():
            stored = work.add(lambda path: write_tables(path, origins(listing)))
            found = Scan(uuid.uuid4().hex, attended, partitions, stored, tally.pop("", 0), dict(tally))
            work.record("scan", "last", found)
    return found


def read_entries(path: Path) -> Iterator[Entry]:
    decoder = msgspec.msgpack.Decoder(Entry)
    for table in read_tables(path):
        yield from map(decoder.decode, table["entry"].to_pylist())


def _list(dataset: Dataset, tally: Counter[str]) -> Iterator[tuple[str, int, str | None, bytes]]:
    """The lines of the listing. `tally` counts drops by reason, and archives under the empty name."""
    encode = msgspec.msgpack.Encoder().encode
    stamp = functools.lru_cache(maxsize=16)(blobs.stamp)  # a recording's segments, a tar's members
    for number, source in enumerate(dataset.recipe.source):
        found = None
        for found in source.scan():
            if isinstance(found, Archive):
                tally[""] += 1
                yield found.name, found.weight, None, encode(Entry(number, None, found, stamp(found.path)))
                continue
            origin, found.origin = _valid(found.origin), ""
            try:
                entry = encode(_entry(number, found, stamp))
            except (UnicodeEncodeError, OverflowError):
                detail = "The sample's name, text or columns hold bytes that are not UTF-8, or a vast number."
                found = Sample(_valid(found.id), "", drop=Drop("bad_row", detail))
                entry = encode(Entry(number, found, None, None))
            if found.drop:
                tally[found.drop.reason] += 1
            unit = found.unit or found.id
            yield f"{found.split}/{unit}" if found.split else unit, 1, origin, entry
        if found is None:
            where = getattr(source, "path", source.kind)
            raise SpeechAssetsError(f"The {source.kind} source at {where} holds no samples.")


def _entry(source: int, sample: Sample, stamp: Callable[[str], str | None]) -> Entry:
    audio, image = (None, None) if sample.drop else (sample.audio, sample.image)
    return Entry(
        source, sample, None, stamp(audio.blob.path) if audio else None, stamp(image.path) if image else None
    )


def _valid(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _sorted_units(listing: Path) -> Iterator[Unit[list[tuple[str, int, str | None, bytes]]]]:
    with sql.database(listing) as db:
        result = db.execute(f"FROM {sql.parquet(listing)} ORDER BY unit, file_row_number")
        lines = itertools.chain.from_iterable(iter(lambda: result.fetchmany(LISTING_ROWS), []))
        for name, group in itertools.groupby(lines, operator.itemgetter(0)):
            content = list(group)
            yield Unit(name, sum(line[1] for line in content), content)

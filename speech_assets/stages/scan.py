"""`scan`: lists the corpus without decoding audio, and cuts it into partitions."""

import functools
import itertools
import operator
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from speech_assets import blobs, sources
from speech_assets.errors import SpeechAssetsError
from speech_assets.rows import BATCH_ROWS, read_tables, write_tables
from speech_assets.sample import Archive, Drop, Sample
from speech_assets.stages import evidence, screening
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.partitions import Unit, cut, partition_key
from speech_assets.store import sql
from speech_assets.store.datasets import DatasetStore
from speech_assets.store.files import fingerprint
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

    @classmethod
    def of(cls, source: int, sample: Sample, stamp: Callable[[str], str | None] = blobs.stamp) -> "Entry":
        audio, image = (None, None) if sample.drop else (sample.audio, sample.image)
        return cls(
            source,
            sample,
            None,
            stamp(audio.blob.path) if audio else None,
            stamp(image.path) if image else None,
        )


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
    settings: str
    evidence: Stored | None
    """What the listing rests on, if its sources can tell."""

    @property
    def files(self) -> list[Stored]:
        return [*(p.file for p in self.partitions), self.origins, *filter(None, [self.evidence])]

    def partition(self, key: str) -> Partition | None:
        return next((partition for partition in self.partitions if partition.key == key), None)


def last_scan(store: DatasetStore) -> Scan | None:
    return store.work.receipt("scan", "last", Scan)


def scan(dataset: Dataset, *, attended: bool = True) -> Scan:
    """Lists the corpus, and makes that listing the one that the later stages work on."""
    found = msgspec.structs.replace(list_corpus(dataset), token=uuid.uuid4().hex, attended=attended)
    dataset.work.record("scan", "last", found)
    return found


def list_corpus(dataset: Dataset) -> Scan:
    dataset.progress.note("scanning")
    blobs.forget_listings()
    work, last, settings = dataset.work, last_scan(dataset.store), _settings(dataset)
    whole = last and last.settings == settings and all(map(work.intact, last.files))
    if last and whole and last.evidence and evidence.holds(work.path(last.evidence)):
        return last

    tally, partitions = Counter[str](), []

    def origins(listing: Path) -> Iterator[pa.Table]:
        for run in cut(_sorted_units(listing), dataset.recipe.partition_size):
            _, weights, places, entries = zip(*(line for unit in run for line in unit.content), strict=True)
            table = pa.table({"entry": pa.array(entries, pa.binary())})
            stored = work.add(functools.partial(pq.write_table, table, row_group_size=BATCH_ROWS))
            key = partition_key(run[0].name)
            partitions.append(Partition(key, stored, len(entries), sum(weights)))
            yield pa.table([[key] * len(places), range(len(places)), places], schema=ORIGINS)

    with tempfile.TemporaryDirectory(prefix="speech-assets-") as scratch:
        listing, seen = Path(scratch, "listing.parquet"), Path(scratch, "evidence.parquet")
        lines = itertools.islice(_list(dataset, tally), dataset.limit)
        batches = iter(lambda: list(itertools.islice(lines, LISTING_ROWS)), [])
        with evidence.collecting(seen):
            write_tables(listing, (pa.table(list(zip(*b, strict=True)), schema=LISTING) for b in batches))
        with dataset.exclusive():
            stored = work.add(lambda path: write_tables(path, origins(listing)))
            traceable = all(source.is_traceable() for source in dataset.recipe.source)
            kept = work.add(functools.partial(shutil.copyfile, seen)) if traceable else None
    return Scan("", True, partitions, stored, tally.pop("", 0), dict(tally), settings, kept)


def _settings(dataset: Dataset) -> str:
    """Everything besides the corpus that decides a listing, the readers' own code included."""
    readers = sorted(Path(sources.__file__).parent.glob("*.py"))
    code = [blobs.stamp(str(file)) for file in (*readers, __file__)]
    recipe, exclusions = dataset.recipe, sorted(screening.read_exclusions(dataset.recipe))
    return fingerprint(repr(recipe.source), recipe.partition_size, exclusions, dataset.limit, code)


def read_entries(path: Path) -> Iterator[Entry]:
    decoder = msgspec.msgpack.Decoder(Entry)
    for table in read_tables(path):
        yield from map(decoder.decode, table["entry"].to_pylist())


def _list(dataset: Dataset, tally: Counter[str]) -> Iterator[tuple[str, int, str | None, bytes]]:
    """The lines of the listing. `tally` counts drops by reason, and archives under the empty name."""
    encode = msgspec.msgpack.Encoder().encode
    stamp = functools.lru_cache(maxsize=16)(blobs.stamp)  # a recording's segments, a tar's members
    exclusions = screening.read_exclusions(dataset.recipe)
    for number, source in enumerate(dataset.recipe.source):
        found = None
        for found in source.scan() if dataset.limit is None else _first(source, dataset.limit):
            if isinstance(found, Archive):
                tally[""] += 1
                yield found.name, found.weight, None, encode(Entry(number, None, found, stamp(found.path)))
                continue
            origin, found.origin = _valid(found.origin), ""
            if exclusions and (drop := screening.excluded(found, exclusions)):  # their words are not stored
                found = Sample(
                    found.id, "", speaker=found.speaker, split=found.split, unit=found.unit, drop=drop
                )
            try:
                entry = encode(Entry.of(number, found, stamp))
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


def _first(source: sources.Source, limit: int) -> Iterator[Sample]:
    unpacked = (source.unpack(found) if isinstance(found, Archive) else [found] for found in source.scan())
    return itertools.islice(itertools.chain.from_iterable(unpacked), limit)


def _valid(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _sorted_units(listing: Path) -> Iterator[Unit[list[tuple[str, int, str | None, bytes]]]]:
    for name, group in itertools.groupby(_sorted_lines(listing), operator.itemgetter(0)):
        content = list(group)
        yield Unit(name, sum(line[1] for line in content), content)


def _sorted_lines(listing: Path) -> Iterator[tuple]:
    """By unit, and within one as they were listed. Only what may not fit in memory needs the database."""
    if pq.read_metadata(listing).num_row_groups == 1:
        [table] = read_tables(listing)
        yield from zip(*(column.to_pylist() for column in table.sort_by("unit").columns), strict=True)
        return
    with sql.database(listing) as db:
        result = db.execute(f"FROM {sql.parquet(listing)} ORDER BY unit, file_row_number")
        yield from itertools.chain.from_iterable(iter(lambda: result.fetchmany(LISTING_ROWS), []))

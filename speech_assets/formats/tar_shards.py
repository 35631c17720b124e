"""Shards as WebDataset tars: a sample is a run of members named `{key}.{ending}`.

The same samples always give the same bytes, since a header holds only a name and a size.
"""

import hashlib
import itertools
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from speech_assets.errors import SpeechAssetsError
from speech_assets.sources.tars import TarDamage, tar_members

KEY = "__key__"
"""The column of keys, named as `webdataset` and `datasets` name it. Every other column is a member."""
LONGEST_KEY_BYTES = 200
"""With its ending, a key must fit in a file name."""
TABLE_BYTES = 16 << 20

Members = Mapping[str, bytes | memoryview]
"""The content of each of a sample's members, by its ending: `txt`, `ref.npy`."""

_BLOCK = tarfile.BLOCKSIZE
_BUFFER_BYTES = 1 << 15
"""Small enough for a large member to be written without being copied."""
_UNFIT = re.compile(r"[^\w+=@-]|\A_(?=_)")  # readers pass over names that start with two underscores
_BLANK_HEADER = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)
_MODE_AND_OWNER, _MTIME, _TYPE_AND_REST = _BLANK_HEADER[100:124], _BLANK_HEADER[136:148], _BLANK_HEADER[156:]
_FIXED_SUM = sum(_MODE_AND_OWNER + _MTIME + b" " * 8 + _TYPE_AND_REST)


def sample_key(sample_id: str) -> str:
    """The key of a sample. It has no dot or slash, and two ids never share one.

    An id of letters, digits and `_-+=@` is its own key. Anything else is escaped as in a URL, and a key
    that would be too long ends in a hash of the id.
    """
    key = _UNFIT.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), sample_id)
    if 0 < len(key.encode()) <= LONGEST_KEY_BYTES:
        return key
    return f"{key.encode()[:64].decode(errors='ignore')}~{hashlib.sha256(sample_id.encode()).hexdigest()}"


def write_samples(path: Path, samples: Iterable[tuple[str, Members]]) -> None:
    with path.open("wb", buffering=_BUFFER_BYTES) as file:
        for key, members in samples:
            for ending, content in members.items():
                file.write(_header(f"{key}.{ending}", len(content)))
                file.write(content)
                file.write(bytes(-len(content) % _BLOCK))
        file.write(bytes(2 * _BLOCK))
        file.write(bytes(-file.tell() % tarfile.RECORDSIZE))


def write_tar(path: Path, tables: Iterable[pa.Table]) -> None:
    """Writes tables of `KEY` and a binary or text column for each member. A null is no member."""
    write_samples(path, itertools.chain.from_iterable(map(_samples, tables)))


def read_samples(
    path: Path, start: int = 0, stop: int | None = None
) -> Iterator[tuple[str, dict[str, bytes]]]:
    """The keys and members of a tar's samples, or of a stretch of them. Those before it are not read."""
    with path.open("rb") as file:
        try:
            for key, places in itertools.islice(_places(file), start, stop):
                yield key, {ending: _read(file, *place) for ending, place in places.items()}
        except TarDamage as damage:
            raise SpeechAssetsError(f"The shard {path} is damaged. {damage.cause}.") from None


def read_tar(path: Path, endings: Sequence[str] = ()) -> Iterator[pa.Table]:
    """A tar as tables of `KEY` and a binary column for each member.

    Each of `endings` has a column, null where the member is missing, and so has any other that is found.
    """
    return (to_table(batch, endings) for batch in read_batches(path))


def read_batches(path: Path) -> Iterator[list[tuple[str, dict[str, bytes]]]]:
    """`read_samples`, about `TABLE_BYTES` at a time."""
    batch, n_bytes = [], 0
    for key, members in read_samples(path):
        batch.append((key, members))
        n_bytes += sum(map(len, members.values())) + _BLOCK
        if n_bytes >= TABLE_BYTES:
            yield batch
            batch, n_bytes = [], 0
    if batch:
        yield batch


def to_table(samples: Sequence[tuple[str, Members]], endings: Sequence[str] = ()) -> pa.Table:
    found = dict.fromkeys(itertools.chain(endings, *(members for _, members in samples)))
    columns = {name: pa.array([members.get(name) for _, members in samples], pa.binary()) for name in found}
    return pa.table({KEY: pa.array([key for key, _ in samples], pa.string()), **columns})


def _samples(table: pa.Table) -> Iterator[tuple[str, Members]]:
    endings = [name for name in table.column_names if name != KEY]
    columns = [table[ending] for ending in endings]
    for key, *cells in zip(table[KEY].to_pylist(), *columns, strict=True):
        pairs = zip(endings, cells, strict=True)
        yield key, {ending: memoryview(cell.as_buffer()) for ending, cell in pairs if cell.is_valid}


def _header(name: str, size: int) -> bytes:
    if len(name) > tarfile.LENGTH_NAME or not name.isascii() or size >= 8**11:
        member = tarfile.TarInfo(name)
        member.size = size
        return member.tobuf(tarfile.PAX_FORMAT, "utf-8")
    # The bytes that `tarfile` would give, in a tenth of the time. Adler-32's low half is 1 + their sum.
    field, digits = name.encode().ljust(tarfile.LENGTH_NAME, b"\0"), b"%011o\0" % size
    checksum = _FIXED_SUM + (zlib.adler32(field + digits) & 0xFFFF) - 1
    return b"%s%s%s%s%06o\0 %s" % (field, _MODE_AND_OWNER, digits, _MTIME, checksum, _TYPE_AND_REST)


def _places(file: BinaryIO) -> Iterator[tuple[str, dict[str, tuple[int, int]]]]:
    """Each sample's key, with its members' offsets and sizes. A member that comes again starts a sample."""
    current = ""
    places: dict[str, tuple[int, int]] = {}
    for name, offset, size in tar_members(file):
        key, _, ending = name.partition(".")
        if places and (key != current or ending in places):
            yield current, places
            places = {}
        current, places[ending] = key, (offset, size)
    if places:
        yield current, places


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)

"""Walks a tar by its headers, seeking past the bodies. Nothing is extracted, so names can do no harm.

`tarfile` does the same job several times more slowly, and takes some kinds of damage for the archive's end.
"""

import functools
import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from speech_assets.blobs import is_url, open_file, positioned
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Archive, Blob, Drop
from speech_assets.sources.listing import find_files, printable
from speech_assets.sources.members import Group, split_key

MAX_MEMBERS = 5_000_000
MAX_HEADER_BYTES = 1 << 16
COMPRESSED_ENDINGS = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")

_BLOCK = 512
_FILE_TYPES = frozenset(b"0\x007")
_LONG_NAME, _PAX = b"Lx"
_EXTENSIONS = frozenset((_LONG_NAME, _PAX))
_FIELDS = struct.Struct("124x12s12x8sB355x")
"""A header's size, checksum and type."""
_ADLER_MODULUS = 65521
_LEADING = re.compile(r"^(?:\.?/)+")


class TarDamage(Exception):
    def __init__(self, cause: str, name: str = "") -> None:
        self.cause = cause
        self.name = name


def list_tars(path: str) -> list[Archive]:
    """The tars in a folder and below it, or the one that `path` is."""
    found = find_files(path, (".tar", *COMPRESSED_ENDINGS))
    tars = [Archive(name, tar) for name, tar in found if not name.lower().endswith(COMPRESSED_ENDINGS)]
    plain = {tar.name.rpartition(".")[0] for tar in tars}
    for name, tar in found:
        if name.lower().endswith(COMPRESSED_ENDINGS) and re.sub(r"\.tar\.\w+$|\.tgz$", "", name) not in plain:
            raise SpeechAssetsError(f"{tar} is compressed, so it cannot be read in place; decompress it.")
        if printable(tar) != tar:
            raise SpeechAssetsError(f"The name of {printable(tar)} is not UTF-8; rename it.")
    return tars


def walk_tar(archive: Archive) -> Iterator[Group]:
    """The archive's members, grouped by key, in the order in which the keys first appear.

    Members of a key need not be adjacent; a name that comes again starts a new group. Links, folders and
    hidden files are passed over. If the tar is damaged, the last group has `damage` set and stands for the
    sample that was cut and whatever followed it.
    """
    path = archive.path
    # A request for each header would be slower than reading an object through.
    with open_file(path, -1 if is_url(path) else 0) as file:
        read_at = positioned(file)

        def reader(blob: Blob, n_bytes: int) -> bytes:
            if file.closed:  # its descriptor may be another file's by now
                raise ValueError(f"{path} is no longer being walked.")
            return read_at(min(n_bytes, blob.size or 0), blob.offset or 0)

        groups: list[tuple[str, dict[str, Blob]]] = []
        latest: dict[str, dict[str, Blob]] = {}
        last = cut = None
        try:
            for n_members, (name, offset, size) in enumerate(tar_members(file)):
                if n_members >= MAX_MEMBERS:
                    raise SpeechAssetsError(f"{path} has more than {MAX_MEMBERS:,} members; split it.")
                key, ending = split_key(name)
                if not ending or not key or key[-1] == "/":
                    continue
                members = latest.get(key)
                if members is None or ending in members:
                    members = latest[key] = {}
                    groups.append((key, members))
                members[ending] = Blob(path, offset, size)
        except TarDamage as damage:
            key, ending = split_key(damage.name)
            cut = latest.get(key) if ending not in latest.get(key, ()) else None
            drop = Drop("truncated_archive", f"{damage.cause}, so the rest of the tar is lost.")
            last = Group(key or f"{archive.name}:damaged", f"{path}:{damage.name}".rstrip(":"), {}, drop)
        for key, members in groups:
            if members is not cut:
                yield Group(key, f"{path}:{key}", members, None, reader)
        if last:
            yield last


def tar_members(file: BinaryIO) -> Iterator[tuple[str, int, int]]:
    """The name, offset and size of each regular file. Raises `TarDamage` where the tar stops making sense."""
    end, read_at = file.seek(0, io.SEEK_END), positioned(file)
    position = 0
    closed = False
    overrides: dict[bytes, bytes] = {}
    while position < end:
        header, body = read_at(_BLOCK, position), position + _BLOCK
        if not (header and header[0]) and not header.strip(b"\0"):
            # Zeros close a tar, but `cat` may have put another after it.
            following = read_at(1 << 16, body)
            position += _BLOCK + (len(following) - len(following.lstrip(b"\0"))) // _BLOCK * _BLOCK
            closed = True
            continue
        closed = False
        try:
            size, kind = _size_and_kind(header)
            if kind in _EXTENSIONS:
                if size > MAX_HEADER_BYTES:
                    raise TarDamage(
                        f"The header at byte {position:,} is over {MAX_HEADER_BYTES:,} bytes long"
                    )
                data = read_at(size, body)
                overrides.update(_pax_records(data) if kind == _PAX else {b"path": data.rstrip(b"\0")})
            else:
                is_file, long_name = kind in _FILE_TYPES, None
                if overrides:
                    size = abs(int(overrides.get(b"size", size)))
                    is_file &= b"GNU.sparse.name" not in overrides
                    long_name, overrides = overrides.get(b"path"), {}
                if is_file:
                    name = _name(header, long_name)
                    if body + size > end:
                        raise TarDamage(f"The file ends within this member, at byte {end:,}", name)
                    yield name, body, size
        except (ValueError, struct.error):
            raise TarDamage(f"There is no valid tar header at byte {position:,}") from None
        position = body + size + -size % _BLOCK
    if not closed:
        raise TarDamage(f"The file ends at byte {end:,} with no end-of-archive mark")


def _size_and_kind(header: bytes) -> tuple[int, int]:
    """Raises ValueError or `struct.error` if the block is no header."""
    size, checksum, kind = _FIELDS.unpack(header)
    if ((zlib.adler32(header) & 0xFFFF) - _adler_for(checksum)) % _ADLER_MODULUS:
        raise ValueError
    return _size(size), kind


@functools.lru_cache(maxsize=4096)
def _size(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for sizes from 8 GiB
        return int.from_bytes(field[1:], "big")
    return abs(int(field.strip(b" \0") or b"0", 8))


@functools.lru_cache(maxsize=4096)  # a tar has a few hundred different ones
def _adler_for(checksum: bytes) -> int:
    """The low half of a sound header's Adler-32, which is one more than the sum of its bytes and far quicker
    to get. A checksum is that sum with its own field taken as spaces.
    """
    return 1 + int(checksum.strip(b" \0"), 8) + sum(checksum) - sum(b" " * 8)


def _name(header: bytes, long_name: bytes | None) -> str:
    raw = long_name or header[:100].partition(b"\0")[0]
    if not long_name and header[345] and header[257:263] == b"ustar\0":
        raw = header[345:500].partition(b"\0")[0] + b"/" + raw
    name = raw.decode("utf-8", "backslashreplace")
    return _LEADING.sub("", name) if name < "0" else name  # "." and "/" sort before it


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    """Records of the form `<length> <key>=<value>\\n`."""
    records = {}
    start = 0
    while start < len(data) and data[start]:
        space = data.index(b" ", start)
        stop = start + int(data[start:space])
        if stop <= space:
            raise ValueError
        key, _, records[key] = data[space + 1 : stop - 1].partition(b"=")
        start = stop
    return records

"""Walks a tar by its headers, seeking past the bodies. Nothing is extracted, so names can do no harm.

`tarfile` does the same job several times more slowly, and takes some kinds of damage for the archive's end.
"""

import io
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from speech_assets.blobs import is_url, open_file
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Archive, Blob, Drop
from speech_assets.sources.listing import find_files, printable
from speech_assets.sources.members import Group, split_key

MAX_MEMBERS = 5_000_000
MAX_HEADER_BYTES = 1 << 16
COMPRESSED_ENDINGS = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")

_BLOCK = 512
_FILE_TYPES = b"0\x007"
_LONG_NAME, _PAX = b"Lx"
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

        def reader(blob: Blob, n_bytes: int) -> bytes:
            file.seek(blob.offset or 0)
            return file.read(min(n_bytes, blob.size or 0))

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
    end = file.seek(0, io.SEEK_END)
    position = 0
    closed = False
    overrides: dict[bytes, bytes] = {}
    while position < end:
        file.seek(position)
        header = file.read(_BLOCK)
        if not header[:1].strip(b"\0") and not header.strip(b"\0"):
            # Zeros close a tar, but `cat` may have put another after it.
            following = file.read(1 << 16)
            position += _BLOCK + (len(following) - len(following.lstrip(b"\0"))) // _BLOCK * _BLOCK
            closed = True
            continue
        closed = False
        try:
            size, kind = _checked_size(header), header[156]
            body = position + _BLOCK
            if kind in (_LONG_NAME, _PAX):
                if size > MAX_HEADER_BYTES:
                    raise TarDamage(
                        f"The header at byte {position:,} is over {MAX_HEADER_BYTES:,} bytes long"
                    )
                data = file.read(size)
                overrides.update(_pax_records(data) if kind == _PAX else {b"path": data.rstrip(b"\0")})
            else:
                if b"size" in overrides:
                    size = abs(int(overrides[b"size"]))
                if kind in _FILE_TYPES and b"GNU.sparse.name" not in overrides:
                    name = _name(header, overrides.get(b"path"))
                    if body + size > end:
                        raise TarDamage(f"The file ends within this member, at byte {end:,}", name)
                    yield name, body, size
                overrides = {}
        except ValueError:
            raise TarDamage(f"There is no valid tar header at byte {position:,}") from None
        position = body + -(-size // _BLOCK) * _BLOCK
    if not closed:
        raise TarDamage(f"The file ends at byte {end:,} with no end-of-archive mark")


def _checked_size(header: bytes) -> int:
    """The size that a header gives. Raises ValueError if the block is no header."""
    if len(header) < _BLOCK:
        raise ValueError
    # The checksum is the sum of the bytes, with its own field taken as spaces. Adler-32's low half is one
    # more than that sum, and is far quicker to get.
    field = header[148:156]
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(field) + 8 * ord(" ")
    if (total - int(field.strip(b" \0"), 8)) % _ADLER_MODULUS:
        raise ValueError
    if header[124] == 0x80:  # GNU's form for sizes from 8 GiB
        return int.from_bytes(header[125:136], "big")
    return abs(int(header[124:136].strip(b" \0") or b"0", 8))


def _name(header: bytes, long_name: bytes | None) -> str:
    raw = long_name or header[:100].partition(b"\0")[0]
    if not long_name and header[345] and header[257:263] == b"ustar\0":
        raw = header[345:500].partition(b"\0")[0] + b"/" + raw
    name = raw.decode(errors="backslashreplace")
    return _LEADING.sub("", name) if name.startswith((".", "/")) else name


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

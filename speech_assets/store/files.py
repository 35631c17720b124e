"""Files on a disk or an object store. A reader sees a file whole or not at all."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from speech_assets.errors import SpeechAssetsError

T = TypeVar("T")

UNFINISHED = ".unfinished-"
"""Starts the name of a file or folder that is being written, or was when its writer died."""
LARGEST_RECORD_BYTES = 256 << 20
"""A manifest takes about 200 bytes a shard."""


def location(text: str) -> Path:
    """A path, or an fsspec URL that behaves like one."""
    text = text.removeprefix("file://")
    if "://" not in text:
        return Path(text)
    from upath import UPath

    return cast(Path, UPath(text, use_listings_cache=False))


def is_local(path: Path) -> bool:
    return not getattr(path, "protocol", "")


def fingerprint(*parts: Any) -> str:
    """A digest of JSON values, whatever the order of their keys."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def size(path: Path) -> int | None:
    """None if there is no such file."""
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return None


def children(folder: Path) -> list[Path]:
    """Nothing, if there is no such folder."""
    try:
        if is_local(folder):
            return sorted(folder.iterdir())
        remote = cast(Any, folder)  # whose `iterdir` takes a refused or failed request for an absent folder
        listed = {name.rstrip("/") for name in remote.fs.ls(remote.path, detail=False)}
        return sorted(folder / name.rpartition("/")[2] for name in listed - {remote.path.rstrip("/")})
    except FileNotFoundError:
        return []


def list_folder(folder: Path) -> list[Path]:
    return [path for path in children(folder) if not path.name.startswith(UNFINISHED)]


def walk(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each file below a folder, with its name from there."""
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            yield "/".join(path.parts[len(folder.parts) :]), path


def remove(path: Path) -> None:
    """A file, or a folder with all that it holds."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif is_local(path):
        shutil.rmtree(path)
    else:
        remote = cast(Any, path)
        remote.fs.rm(remote.path, recursive=True)


@contextmanager
def draft(folder: Path) -> Iterator[Path]:
    """A local path to write to, which `commit` can then move into `folder`. It is gone afterwards."""
    scratch = folder if is_local(folder) else Path(tempfile.gettempdir())
    scratch.mkdir(parents=True, exist_ok=True)
    path = scratch / f"{UNFINISHED}{uuid.uuid4().hex}"
    try:
        yield path
    finally:
        if os.path.lexists(path):
            remove(path)


def flush(path: Path) -> None:
    """Returns once a file would outlast a power cut. An object that can be seen already would."""
    if is_local(path):
        with path.open("rb+", buffering=0) as file:
            os.fsync(file.fileno())


def commit(drafted: Path, target: Path, *, durable: bool = True) -> None:
    """A file that is checked before each use, and can be made again, need not outlast a power cut."""
    if is_local(target):
        if durable:
            flush(drafted)
        drafted.replace(target)
    else:  # an object appears only when its upload is complete
        remote = cast(Any, target)
        remote.fs.makedirs(remote.parent.path, exist_ok=True)
        remote.fs.put_file(str(drafted), remote.path)


def read(path: Path) -> bytes:
    """In one request, where opening an object would take two."""
    remote = cast(Any, path)
    return path.read_bytes() if is_local(path) else remote.fs.cat_file(remote.path)


def write(path: Path, content: bytes, *, durable: bool = True) -> None:
    with draft(path.parent) as drafted:
        drafted.write_bytes(content)
        commit(drafted, path, durable=durable)


def link(source: Path, target: Path, *, flushed: bool = False) -> None:
    """Gives `target` the bytes of `source`, without copying them where the file system has hard links."""
    if not is_local(target):
        remote = cast(Any, target)
        remote.fs.makedirs(remote.parent.path, exist_ok=True)
        remote.fs.cp_file(cast(Any, source).path, remote.path)
        return
    if not flushed:
        flush(source)
    with suppress(OSError):  # a new link appears whole, so only a replacement or a copy needs a draft
        target.parent.mkdir(parents=True, exist_ok=True)
        target.hardlink_to(source)
        return
    with draft(target.parent) as drafted:
        try:
            drafted.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, drafted)
        commit(drafted, target)


def copy(source: Path, target: Path) -> None:
    """Gives `target`, which may be anywhere, its own copy of a file on this machine."""
    if is_local(target):
        with draft(target.parent) as drafted:
            shutil.copyfile(source, drafted)
            commit(drafted, target)
    else:
        commit(source, target)


def move(source: Path, target: Path) -> None:
    """Within one disk or store."""
    if is_local(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
    else:
        link(source, target)
        source.unlink()


@contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """The file itself if it is on this machine, or else a download that is gone afterwards."""
    if is_local(path):
        yield path
        return
    with draft(path.parent) as drafted:
        remote = cast(Any, path)
        remote.fs.get_file(remote.path, str(drafted))
        yield drafted


def seal(key: str, value: Any) -> bytes:
    """A value as JSON, with a digest that ties it to its key."""
    content = msgspec.json.encode(value)
    return msgspec.json.encode((fingerprint(key, content), msgspec.Raw(content)))


def unseal(key: str, sealed: bytes, kind: type[T]) -> T | None:
    """None if the value is damaged, or another version wrote it."""
    try:
        digest, content = msgspec.json.decode(sealed, type=tuple[str, msgspec.Raw])
        return msgspec.json.decode(content, type=kind) if digest == fingerprint(key, bytes(content)) else None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def write_json(path: Path, value: Any) -> None:
    write(path, to_json(value))


def to_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


class _Versioned(msgspec.Struct):
    format_version: int


def read_record(path: Path, kind: type[T], format_version: int) -> T | None:
    """A record that cannot be made again: None if it is absent, an error if it is damaged or too new."""
    try:
        check_record_size(str(path), path.stat().st_size)
        content = path.read_bytes()
        found = msgspec.json.decode(content, type=_Versioned).format_version
        if found > format_version:
            raise SpeechAssetsError(f"{path} has format version {found}; upgrade speech-assets to read it.")
        return msgspec.json.decode(content, type=kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SpeechAssetsError(f"{path} is damaged ({error}); restore it or delete it.") from None


def check_record_size(place: str, n_bytes: int) -> None:
    if n_bytes > LARGEST_RECORD_BYTES:
        raise SpeechAssetsError(f"{place} has {n_bytes:,} bytes, and the limit is {LARGEST_RECORD_BYTES:,}.")

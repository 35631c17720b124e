"""Lists a corpus's files, on disk or in an object store. Paths are plain strings, for speed."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import xxhash

from speech_assets.blobs import filesystem, is_url, observer, stamp
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Drop, Sample

MAX_DEPTH = 32
AUDIO_SUFFIXES = (
    *("flac", "wav", "wave", "aiff", "aif", "sph", "au", "caf", "w64", "wv"),
    *("opus", "ogg", "oga", "m4a", "mp3", "aac", "webm", "mka", "mp4", "wma", "amr"),
)
"""Lossless ones first: where one clip comes in two encodings, the earlier is read."""


class Listing(NamedTuple):
    """One folder. Names are sorted, and hidden ones (`.git`, macOS's `._x.wav`) are left out."""

    path: str
    prefix: str
    """The way to it from the top of the walk: empty, or ending in a slash."""
    folders: list[str]
    files: list[str]


def suffix(name: str) -> str:
    """What follows the last dot, in lower case."""
    _, dot, ending = name.rpartition(".")
    return ending.lower() if dot and "/" not in ending else ""


def stem(name: str) -> str:
    """A name or path without its suffix."""
    return name.rpartition(".")[0] if suffix(name) else name


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def is_file(path: str) -> bool:
    return stamp(path) is not None


def list_folder(path: str, prefix: str = "") -> Listing:
    listing = None
    try:
        listing = _list_folder(path, prefix)
        return listing
    finally:
        if note := observer.get():
            note(path, "folder", listing and _digest(listing))


def folder_stamp(path: str) -> str | None:
    """A token that changes whenever the names in a folder do, or None if there is no such folder."""
    try:
        return _digest(_list_folder(path, ""))
    except SpeechAssetsError:
        return None


def _digest(listing: Listing) -> str:
    names = "/".join([*listing.folders, "", *listing.files])
    return xxhash.xxh3_128_hexdigest(names.encode(errors="surrogatepass"))


def _list_folder(path: str, prefix: str) -> Listing:
    try:
        entries = _remote_entries(path) if is_url(path) else _local_entries(path)
    except FileNotFoundError:
        raise SpeechAssetsError(f"There is nothing at {path}; check the source's `path`.") from None
    except NotADirectoryError:
        raise SpeechAssetsError(f"{path} is not a folder; check the source's `path`.") from None
    folders: list[str] = []
    files: list[str] = []
    for name, is_folder in entries:
        if name and name[0] != "." and name not in ("__MACOSX", "lost+found"):
            (folders if is_folder else files).append(name)
    return Listing(path, prefix, sorted(folders), sorted(files))


def walk(path: str, prefix: str = "", above: tuple[int, ...] = ()) -> Iterator[Listing]:
    """Every folder, parents first. Links are followed, except back up. Empty `folders` to go no deeper."""
    if prefix.count("/") > MAX_DEPTH:
        raise SpeechAssetsError(f"The folders at {path} are nested more than {MAX_DEPTH} deep.")
    listing = list_folder(path, prefix)
    if not is_url(path):
        status = os.stat(path)  # noqa: PTH116
        identity = status.st_dev << 64 | status.st_ino
        if identity in above:
            return
        above = (*above, identity)
    yield listing
    for name in listing.folders:
        yield from walk(f"{path}/{name}", f"{prefix}{name}/", above)


def find_files(path: str, endings: tuple[str, ...]) -> list[tuple[str, str]]:
    """The name within `path`, and the full path, of each file with such an ending. `path` may be a file."""
    if is_file(path):
        return [(base_name(path), path)]
    return [
        (listing.prefix + name, f"{listing.path}/{name}")
        for listing in walk(path)
        for name in listing.files
        if name.lower().endswith(endings)
    ]


def printable(text: str) -> str:
    """A file name with the bytes that are not UTF-8 spelt out, so that it can be stored."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def misnamed(sample_id: str, path: str) -> Sample | None:
    """A dropped sample, if the file's name is not UTF-8 and so cannot be recorded."""
    if printable(path) == path:
        return None
    return Sample(
        printable(sample_id), printable(path), drop=Drop("bad_row", "The file's name is not UTF-8.")
    )


def _local_entries(path: str) -> list[tuple[str, bool]]:
    with os.scandir(path) as entries:
        return [(entry.name, _is_folder(entry)) for entry in entries]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def _remote_entries(url: str) -> list[tuple[str, bool]]:
    store, key = filesystem(url)
    store.invalidate_cache(key)
    return [
        (base_name(entry["name"].rstrip("/")), entry["type"] == "directory")
        for entry in store.ls(key, detail=True)
        if entry["name"].strip("/") != key.strip("/")
    ]

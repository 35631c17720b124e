"""Reads the bytes that a `Blob` points at, on disk or in an object store."""

import bisect
import errno
import functools
import io
import itertools
import os
import stat
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, BinaryIO, cast

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Blob

# What the system answers when a name leads to no file. Any other error is the machine's fault.
_ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP})
_LISTING_LIFE_S = 60  # a store's listing answers for its files for this long, which saves a request each
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "LastModified", "last_modified", "mtime", "created")
_stores: set[Any] = set()

observer: ContextVar[Callable[[str, str, str | None], None] | None] = ContextVar("observer", default=None)
"""Told the path, the kind of look (`stamp`, `read` or `folder`) and the stamp of all that is looked at."""


def is_url(path: str) -> bool:
    return not path.startswith("/") and "://" in path


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system that serves a URL, and the path within it."""
    import fsspec

    try:
        store, key = fsspec.url_to_fs(url, listings_expiry_time=_LISTING_LIFE_S)
    except (ImportError, ValueError) as error:
        raise SpeechAssetsError(f"Cannot open {url.partition('://')[0]}:// locations: {error}") from error
    _stores.add(store)
    return store, key


def forget_listings() -> None:
    """What is asked of a store after this is answered by the store, as it is now."""
    for store in list(_stores):
        store.invalidate_cache()


def stamp(path: str) -> str | None:
    """A token that changes whenever the file does, or None if there is no such file."""
    return _stamp(path, "stamp")


def _stamp(path: str, kind: str) -> str | None:
    if is_url(path):
        found = _remote_stamp(path)
    else:
        status = _regular_file(path)
        found = status and f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    if note := observer.get():
        note(path, kind, found)
    return found


def read(blob: Blob) -> bytes:
    """All of a blob's bytes. Raises FileNotFoundError if it does not exist."""
    with open_blob(blob) as file:
        return file.read()


def open_blob(blob: Blob) -> BinaryIO:
    """A blob as a seekable file of its own. Raises FileNotFoundError if it does not exist."""
    if blob.column is not None:
        return io.BytesIO(_parquet_cell(blob.path, blob.column, blob.row or 0))
    if blob.offset is None:
        return open_file(blob.path)
    return cast(BinaryIO, io.BufferedReader(_Range(open_file(blob.path, 0), blob.offset, blob.size)))


def open_file(path: str, buffer_bytes: int = -1) -> BinaryIO:
    """Opens a path or URL for reading. With `buffer_bytes=0`, nothing is read ahead."""
    if observer.get():
        _stamp(path, "read")
    if is_url(path):
        return _ask(path, "open", cache_type="readahead" if buffer_bytes else "none")
    if _regular_file(path) is None:  # opening a pipe or a device could block for ever
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return open(path, "rb", buffering=buffer_bytes)  # noqa: PTH123


def positioned(file: BinaryIO) -> Callable[[int, int], bytes]:
    """Reads so many bytes at an offset. On a disk that is one call to the system, where seeking makes two."""
    if isinstance(file, io.FileIO):
        return functools.partial(os.pread, file.fileno())

    def read_at(n_bytes: int, offset: int) -> bytes:
        file.seek(offset)
        return file.read(n_bytes)

    return read_at


def _regular_file(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except ValueError:  # a NUL in the name
        return None
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise
    return status if stat.S_ISREG(status.st_mode) else None


def _ask(url: str, method: str, **options: str) -> Any:
    """Calls a store's method on a file. That the file is missing is never taken from an old listing."""
    store, key = filesystem(url)
    try:
        return getattr(store, method)(key, **options)
    except FileNotFoundError:
        store.invalidate_cache(key)
        return getattr(store, method)(key, **options)


def _remote_stamp(url: str) -> str | None:
    try:
        info = _ask(url, "info")
    except FileNotFoundError:
        return None
    if info["type"] != "file":
        return None
    version = next((info[name] for name in _VERSION_KEYS if info.get(name)), "")
    return f"{info['size']}:{version}"


class _Range(io.RawIOBase):
    """A stretch of a file, such as a tar member."""

    def __init__(self, file: BinaryIO, offset: int, size: int | None) -> None:
        self.file = file
        self.offset = offset
        self.size = file.seek(0, io.SEEK_END) - offset if size is None else size
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(self.size), b""))

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self.file.close()
        super().close()

    def _take(self, n_bytes: int) -> bytes:
        if self.position >= self.size:
            return b""
        self.file.seek(self.offset + self.position)
        data = self.file.read(min(n_bytes, self.size - self.position))
        self.position += len(data)
        return data


def _parquet_cell(path: str, column: str, row: int) -> bytes:
    """A binary cell, or the `bytes` of a Hugging Face audio or image cell."""
    version = stamp(path)
    starts = _row_group_starts(path, version)
    if row >= starts[-1]:
        raise FileNotFoundError(errno.ENOENT, f"No row {row}", path)
    group = bisect.bisect_right(starts, row) - 1
    cell = _row_group(path, version, column, group)[row - starts[group]].as_py()
    return (cell.get("bytes") if isinstance(cell, dict) else cell) or b""


@functools.lru_cache(maxsize=8)
def _row_group_starts(path: str, version: str | None) -> list[int]:
    import pyarrow.parquet as pq

    with open_file(path) as file:
        metadata = pq.ParquetFile(file).metadata
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return list(itertools.accumulate(sizes, initial=0))


@functools.lru_cache(maxsize=1)  # Parquet is read a row group at a time, and rows are asked for in order
def _row_group(path: str, version: str | None, column: str, group: int) -> Any:
    import pyarrow.parquet as pq

    with open_file(path) as file:
        return pq.ParquetFile(file).read_row_group(group, [column], use_threads=False)[column]

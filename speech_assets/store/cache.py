"""Results that were costly to get, kept under their inputs' content and shared by all datasets.

A cache is a folder of immutable ZIP packs, so it needs no file a clip, no lock and no rename, and each
entry carries a checksum. Which pack holds a key is looked up in this machine's index.
"""

import hashlib
import io
import sqlite3
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from speech_assets.sample import Blob
from speech_assets.store import files
from speech_assets.store.index import Index

FORMAT_VERSION = 1
PACK_BYTES = 32 << 20
PACK_INTERVAL_S = 30.0
"""Finished work is written out this often, which bounds what a kill can lose."""


def cache_folder(data_dir: Path) -> Path:
    return data_dir / "cache" / f"v{FORMAT_VERSION}"


class Cache:
    """One kind of result under one set of settings."""

    def __init__(self, folder: Path, index: Index) -> None:
        self.folder = folder
        self._index = index
        self._pending: dict[str, bytes] = {}
        self._pending_bytes = 0
        self._flushed_at = time.monotonic()

    @classmethod
    def of(cls, data_dir: Path, index: Index, kind: str, settings: Any) -> "Cache":
        return cls(cache_folder(data_dir) / f"{kind}-{files.fingerprint(settings)[:16]}", index)

    @property
    def kind(self) -> str:
        return self.folder.name.rpartition("-")[0]

    def read(self, keys: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """The entries that are present and undamaged, in no particular order."""
        return ((key, value) for key, value, _ in self._entries(keys))

    def locate(self, keys: Iterable[str]) -> dict[str, Blob]:
        """Where the bytes of the entries that are present and undamaged lie."""
        return {key: blob for key, _, blob in self._entries(keys)}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps what was `put`, even when the work around it fails."""
        self._flushed_at = time.monotonic()
        try:
            yield
        finally:
            self.flush()

    def put(self, key: str, value: bytes) -> None:
        self._pending[key] = value
        self._pending_bytes += len(value)
        if self._pending_bytes > PACK_BYTES or time.monotonic() - self._flushed_at > PACK_INTERVAL_S:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            buffer = io.BytesIO()
            with zipfile.ZipFile(buffer, "w") as pack:
                for key, value in sorted(self._pending.items()):
                    pack.writestr(zipfile.ZipInfo(key), value)
            content = buffer.getvalue()
            name = f"{hashlib.sha256(content).hexdigest()[:24]}.zip"
            files.write(self.folder / name, content)
            # It may have replaced a damaged twin, of which the index has the wrong keys.
            self._index.transact(lambda db: self._enter(db, name, self._pending))
        self._pending, self._pending_bytes, self._flushed_at = {}, 0, time.monotonic()

    def keys_in(self, pack_name: str) -> list[str]:
        with _Pack(self.folder / pack_name) as pack:
            return pack.keys()

    def unpack(self, pack_name: str) -> Iterator[tuple[str, bytes]]:
        """The undamaged entries of one pack."""
        with _Pack(self.folder / pack_name) as pack:
            for key in pack.keys():  # noqa: SIM118
                if found := pack.entry(key):
                    yield key, found[0]

    def forget(self, pack_name: str, keys: set[str]) -> None:
        """Replaces a pack with one that lacks these entries."""
        if not keys.isdisjoint(self.keys_in(pack_name)):
            self._pending |= {key: value for key, value in self.unpack(pack_name) if key not in keys}
            self.flush()
            (self.folder / pack_name).unlink()

    def _entries(self, keys: Iterable[str]) -> Iterator[tuple[str, bytes, Blob]]:
        wanted = set(keys)
        for name, held in self._packs_holding(wanted).items():
            with _Pack(self.folder / name) as pack:
                for key in held:
                    if key in wanted and (found := pack.entry(key)):
                        wanted.remove(key)
                        yield key, *found

    def _packs_holding(self, keys: set[str]) -> dict[str, list[str]]:
        if not keys:
            return {}
        present = {path.name for path in files.list_folder(self.folder)}

        def look_up(db: sqlite3.Connection) -> dict[str, list[str]]:
            db.execute("BEGIN IMMEDIATE")
            known = dict(db.execute("SELECT name, id FROM packs WHERE folder = ?", (str(self.folder),)))
            for name in present - known.keys():
                with _Pack(self.folder / name) as pack:
                    if held := pack.keys():
                        known[name] = self._enter(db, name, held)
            names = {number: name for name, number in known.items() if name in present}
            holders = defaultdict(list)
            for key in sorted(keys):
                for (number,) in db.execute("SELECT pack FROM entries WHERE key = ?", (key,)):
                    if number in names:
                        holders[names[number]].append(key)
            return holders

        return self._index.transact(look_up)

    def _enter(self, db: sqlite3.Connection, name: str, keys: Iterable[str]) -> int:
        """Tells the index what a pack holds, and gives the pack's number."""
        pack = str(self.folder), name
        db.execute("INSERT OR IGNORE INTO packs VALUES (NULL, ?, ?)", pack)
        [(number,)] = db.execute("SELECT id FROM packs WHERE folder = ? AND name = ?", pack)
        db.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?)", [(key, number) for key in keys])
        return number


class _Pack(ExitStack):
    """A pack, opened for reading. What is gone or damaged is absent from it, but a failed read is an error.

    `zipfile` raises nearly any exception for damaged bytes, `OSError` among them, and takes a failed read
    for damage. So the two are told apart by whether the file itself complained.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._zip: zipfile.ZipFile | None = None
        with suppress(FileNotFoundError), ExitStack() as opened:
            self._file = _Watched(opened.enter_context(path.open("rb")))
            with self._passing_over_damage():
                self._zip = zipfile.ZipFile(cast(IO[bytes], self._file))
            self.push(opened.pop_all())

    def keys(self) -> list[str]:
        return self._zip.namelist() if self._zip else []

    def entry(self, key: str) -> tuple[bytes, Blob] | None:
        if self._zip:
            with suppress(FileNotFoundError), self._passing_over_damage():
                value = self._zip.read(key)
                start = self._zip.getinfo(key).header_offset + 30 + len(key)  # past the local header
                return value, Blob(str(self._path), start, len(value))
        return None

    @contextmanager
    def _passing_over_damage(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception:
            if fault := self._file.take_fault():
                raise fault from None


class _Watched:
    """A file that remembers a read that failed."""

    def __init__(self, file: IO[bytes]) -> None:
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        self._fault: Exception | None = None

    def read(self, n_bytes: int = -1) -> bytes:
        try:
            return self._file.read(min(n_bytes, self._size)) if self.tell() < self._size else b""
        except Exception as error:
            self._fault = error
            raise

    def take_fault(self) -> Exception | None:
        fault, self._fault = self._fault, None
        return fault

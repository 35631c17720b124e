"""What this machine has worked out about files. All of it can be worked out again."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from speech_assets import blobs
from speech_assets.store.files import checksum, fingerprint

T = TypeVar("T")

SCHEMA = """
CREATE TABLE IF NOT EXISTS memos (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS packs (id INTEGER PRIMARY KEY, folder TEXT, name TEXT, UNIQUE (folder, name));
CREATE TABLE IF NOT EXISTS entries (key TEXT, pack INTEGER, PRIMARY KEY (key, pack)) WITHOUT ROWID;
"""


class Index:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, closing(self._connect()) as db, db:
            yield db

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, timeout=600)
        try:
            db.executescript("PRAGMA synchronous = OFF;" + SCHEMA)
        except sqlite3.DatabaseError as error:
            db.close()
            if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            self.path.unlink(missing_ok=True)
            return self._connect()
        return db

    def remember(self, key: str, kind: type[T], work: Callable[[], T]) -> T:
        """What `work` returns, or returned when this key was last asked for."""
        with self.transaction() as db:
            found = db.execute("SELECT value FROM memos WHERE key = ?", (key,)).fetchone()
        if found:
            return msgspec.json.decode(found[0], type=kind)
        value = work()
        with self.transaction() as db:
            db.execute("REPLACE INTO memos VALUES (?, ?)", (key, msgspec.json.encode(value)))
        return value

    def checksum(self, path: Path) -> str | None:
        """A file's SHA-256, read again only if its size, times or inode changed. None if it is absent."""
        stamp = blobs.stamp(str(path))
        return stamp and self.remember(fingerprint("checksum", str(path), stamp), str, lambda: checksum(path))

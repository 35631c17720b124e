"""What this machine has worked out about files. All of it can be worked out again."""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from speech_assets import blobs
from speech_assets.store.files import checksum, fingerprint, seal, unseal

T = TypeVar("T")

SCHEMA = """
CREATE TABLE IF NOT EXISTS memos (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS packs (id INTEGER PRIMARY KEY, folder TEXT, name TEXT, UNIQUE (folder, name));
CREATE TABLE IF NOT EXISTS entries (key TEXT, pack INTEGER, PRIMARY KEY (key, pack)) WITHOUT ROWID;
"""
_MACHINE_FAULTS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
}
"""Any other error comes of damage, which SQLite reports in many ways."""


class Index:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()

    def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Runs `work` in one transaction. A damaged index is thrown away, and `work` runs on a new one."""
        with self._lock:
            try:
                return self._transact(work)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                if (getattr(error, "sqlite_errorcode", 0) & 0xFF) in _MACHINE_FAULTS:
                    raise
            self.path.unlink(missing_ok=True)
            return self._transact(work)

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=600)) as db, db:
            db.executescript("PRAGMA synchronous = OFF;" + SCHEMA)
            return work(db)

    def remember(self, key: str, kind: type[T], work: Callable[[], T]) -> T:
        """What `work` returns, or returned when this key was last asked for."""
        query = "SELECT CAST(value AS BLOB) FROM memos WHERE key = ?"
        found = self.transact(lambda db: db.execute(query, (key,)).fetchone())
        if found and (known := unseal(key, found[0] or b"", kind)) is not None:
            return known
        value = work()
        self.transact(lambda db: db.execute("REPLACE INTO memos VALUES (?, ?)", (key, seal(key, value))))
        return value

    def forget_packs(self) -> None:
        """Those that still exist are listed again when they are next needed."""
        self.transact(lambda db: db.executescript("BEGIN; DELETE FROM entries; DELETE FROM packs; COMMIT"))

    def checksum(self, path: Path) -> str | None:
        """A file's SHA-256, read again only if its size, times or inode changed. None if it is absent."""
        stamp = blobs.stamp(str(path))
        return stamp and self.remember(fingerprint("checksum", str(path), stamp), str, lambda: checksum(path))

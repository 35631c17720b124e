"""Results that were costly to get, kept under their inputs' content and shared by all datasets.

A cache is a folder of immutable ZIP packs, so it needs no file a clip, no lock and no rename, and each
entry carries a checksum. Which pack holds a key is looked up in this machine's index.
"""

import hashlib
import io
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speech_assets.sample import Blob
from speech_assets.store import files
from speech_assets.store.index import Index

FORMAT_VERSION = 1
PACK_BYTES = 32 << 20
PACK_INTERVAL_S = 30.0
"""Finished work is written out this often, which bounds what a kill can lose."""

_DAMAGE = (zipfile.BadZipFile, FileNotFoundError, KeyError, EOFError, ValueError, RuntimeError)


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
            files.write(self.folder / f"{hashlib.sha256(content).hexdigest()[:24]}.zip", content)
        self._pending, self._pending_bytes, self._flushed_at = {}, 0, time.monotonic()

    def _entries(self, keys: Iterable[str]) -> Iterator[tuple[str, bytes, Blob]]:
        wanted = set(keys)
        for name, held in self._packs_holding(wanted).items():
            path = self.folder / name
            try:
                with path.open("rb") as file, zipfile.ZipFile(file) as pack:
                    for key in [key for key in held if key in wanted]:
                        try:
                            value = pack.read(key)
                        except _DAMAGE:
                            continue
                        wanted.remove(key)
                        start = pack.getinfo(key).header_offset + 30 + len(key)  # past the local header
                        yield key, value, Blob(str(path), start, len(value))
            except _DAMAGE:
                continue

    def _packs_holding(self, keys: set[str]) -> dict[str, list[str]]:
        if not keys:
            return {}
        folder = str(self.folder)
        present = {path.name for path in files.list_folder(self.folder)}
        with self._index.transaction() as db:
            db.execute("BEGIN IMMEDIATE")
            known = dict(db.execute("SELECT name, id FROM packs WHERE folder = ?", (folder,)))
            for name in present - known.keys():
                try:
                    with (self.folder / name).open("rb") as file, zipfile.ZipFile(file) as pack:
                        held = pack.namelist()
                except _DAMAGE:
                    continue
                known[name] = db.execute("INSERT INTO packs VALUES (NULL, ?, ?)", (folder, name)).lastrowid
                db.executemany(
                    "INSERT OR IGNORE INTO entries VALUES (?, ?)", [(k, known[name]) for k in held]
                )
            names = {number: name for name, number in known.items() if name in present}
            holders = defaultdict(list)
            for key in sorted(keys):
                for (number,) in db.execute("SELECT pack FROM entries WHERE key = ?", (key,)):
                    if number in names:
                        holders[names[number]].append(key)
        return holders

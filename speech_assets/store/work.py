"""Stage outputs. A file is kept under its checksum, and a receipt under the fingerprint of what made it.

So a stage that runs again and gives the same bytes leaves the stages after it with nothing to do.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from speech_assets import blobs
from speech_assets.errors import SpeechAssetsError
from speech_assets.store import files

T = TypeVar("T")
FRESH_FILES = 4


class Stored(msgspec.Struct, frozen=True):
    """A file in the work folder."""

    sha256: str
    size: int


class Damaged(SpeechAssetsError):
    """A stored file is gone or fails its checksum. It has been forgotten, so it will be made again."""


class Work:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._fresh: list[tuple[Stored, str | None]] = []
        """The last few files added, with their stamps. One that has not changed since is not hashed again."""

    def path(self, stored: Stored) -> Path:
        return self.folder / "objects" / stored.sha256

    def drafts(self) -> AbstractContextManager[Path]:
        """A folder for other processes to `add` from. It goes afterwards, even if they were killed."""
        return files.draft(self.folder / "objects")

    def add(self, write: Callable[[Path], Any], drafts: Path | None = None) -> Stored:
        """Keeps the file that `write` makes at the local path that it is given."""
        with files.draft(drafts or self.folder / "objects") as drafted:
            write(drafted)
            stored = Stored(files.checksum(drafted), drafted.stat().st_size)
            if not self.intact(stored):
                files.commit(drafted, self.path(stored), durable=False)
        if files.is_local(self.folder):
            self._fresh = [(stored, blobs.stamp(str(self.path(stored)))), *self._fresh[: FRESH_FILES - 1]]
        return stored

    def present(self, stored: Stored) -> bool:
        return files.size(self.path(stored)) == stored.size

    def intact(self, stored: Stored) -> bool:
        path, fresh = self.path(stored), dict(self._fresh).get(stored)
        if fresh and fresh == blobs.stamp(str(path)):
            return True
        return self.present(stored) and files.checksum(path) == stored.sha256

    def verified(self, stored: Stored) -> Path:
        """The file's path, once its checksum has been checked."""
        if not self.intact(stored):
            raise self.discard(stored, "is missing or damaged")
        return self.path(stored)

    def discard(self, stored: Stored, why: str) -> Damaged:
        self.path(stored).unlink(missing_ok=True)
        return Damaged(f"{self.path(stored)} {why}; the next build makes it again.")

    def receipt(self, stage: str, fingerprint: str, kind: type[T]) -> T | None:
        try:
            return files.unseal(fingerprint, files.read(self.receipt_path(stage, fingerprint)), kind)
        except FileNotFoundError:
            return None

    def record(self, stage: str, fingerprint: str, receipt: Any) -> None:
        files.write(self.receipt_path(stage, fingerprint), files.seal(fingerprint, receipt), durable=False)

    def receipt_path(self, stage: str, fingerprint: str) -> Path:
        return self.folder / "receipts" / f"{stage}-{fingerprint}.json"

"""A release on its way to a target, and what came of that."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from speech_assets.errors import SpeechAssetsError
from speech_assets.store import files
from speech_assets.store.datasets import Manifest

TRANSFERS = 8
"""How many files are on their way at once."""


class Pushed(msgspec.Struct, frozen=True):
    release: str
    target: str
    uploaded: int
    """Files that the target lacked or held with other bytes, besides `release.json`."""
    uploaded_bytes: int
    unchanged: int
    removed: int
    public: bool | None = None
    """Known only of a repository on the Hub."""


@dataclass(frozen=True)
class Outgoing:
    folder: Path
    manifest: Manifest

    @contextmanager
    def verified(self, name: str) -> Iterator[Path]:
        """One of the release's files on this machine, once its checksum has been checked."""
        damaged = f"{self.folder / name} is missing or damaged, so it is not pushed; `build` mends it."
        if not (self.folder / name).is_file():
            raise SpeechAssetsError(damaged)
        with files.local_copy(self.folder / name) as path:
            if files.checksum(path) != self.manifest.files[name].sha256:
                raise SpeechAssetsError(damaged)
            yield path

    def outcome(self, target: str, uploaded: list[str], removed: int, public: bool | None = None) -> Pushed:
        listed = self.manifest.files
        size = sum(listed[name].size for name in uploaded)
        unchanged = len(listed) - len(uploaded)
        return Pushed(self.manifest.id, target, len(uploaded), size, unchanged, removed, public)


def refuse_to_replace(target: str, foreign: Iterable[str]) -> None:
    """Raises if the target has files of its own under names that the release needs."""
    if names := sorted(foreign):
        more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        raise SpeechAssetsError(
            f"{target} holds {names[0]}{more}, which is not as a push left it and would be replaced; "
            "move that away, or choose another target."
        )

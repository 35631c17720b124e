"""One dataset's folder: its releases, the lineage beside them, and which release is the latest."""

import contextlib
import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from speech_assets.errors import SpeechAssetsError
from speech_assets.store import files
from speech_assets.store.work import Work

FORMAT_VERSION = 1
MANIFEST = "release.json"
HISTORY = "history.json"
LINKERS = 8
"""Each link waits for the object store."""


class ReleaseFile(msgspec.Struct, frozen=True, omit_defaults=True):
    sha256: str
    size: int
    split: str | None = None
    """A shard's split. Other files have none."""
    rows: int | None = None


class Manifest(msgspec.Struct, frozen=True):
    """`release.json`. Like the rest of a release, it names no location, machine or time."""

    format_version: int
    recipe: dict[str, Any]
    models: dict[str, str]
    """The origin of each model, by its role. `codec` is `untrained` in a rehearsal."""
    weights_digest: str
    spec: dict[str, Any]
    inputs: int
    kept: int
    dropped: dict[str, int]
    kept_hours: float
    files: dict[str, ReleaseFile]
    """In sorted order, which is also the order of a split's rows."""
    limit: int | None = None
    """How many inputs a trial took. A release of the whole corpus has none."""
    agreement: str | None = None
    """How closely an encoding in lower precision follows float32."""

    @property
    def id(self) -> str:
        return hashlib.sha256(files.to_json(self)).hexdigest()[:12]

    @property
    def rehearsal(self) -> bool:
        return self.models["codec"] == "untrained"

    @property
    def shards(self) -> dict[str, ReleaseFile]:
        return {name: file for name, file in self.files.items() if file.rows is not None}


class Provenance(msgspec.Struct, frozen=True):
    """`lineage.json`: where and with what a release was built."""

    format_version: int
    ledger_sha256: str
    weights: str
    devices: list[str]
    versions: dict[str, str]
    caches: list[str]
    """The cache folders that the build used."""
    checks: list[dict[str, Any]]


class Published(msgspec.Struct, frozen=True):
    release: str
    at: datetime


class History(msgspec.Struct, frozen=True):
    """`history.json`. Writing it is what makes a release the latest."""

    format_version: int
    published: list[Published]


def read_manifest(folder: Path) -> Manifest | None:
    return files.read_record(folder / MANIFEST, Manifest, FORMAT_VERSION)


class DatasetStore:
    def __init__(self, folder: Path, *, trial: bool = False) -> None:
        """A trial's release lies with the others, but trials have their own work and history."""
        self.folder = folder
        self.name = folder.name
        self.trial = trial
        self.work = Work(folder / ("trial" if trial else "work"))
        self._history = (self.work.folder if trial else folder) / HISTORY
        self.attempt = self.work.folder / "attempt.parquet"
        """The ledger of the last build, if that build was stopped before it could publish."""

    @property
    def trials(self) -> "DatasetStore":
        return DatasetStore(self.folder, trial=True)

    def release_path(self, release: str) -> Path:
        return self.folder / "releases" / release

    def lineage_path(self, release: str) -> Path:
        return self.folder / "lineage" / release

    def ledger_path(self, release: str) -> Path:
        return self.lineage_path(release) / "ledger.parquet"

    def history(self) -> list[Published]:
        """Oldest first. A release is listed again when a later build returns to it."""
        history = files.read_record(self._history, History, FORMAT_VERSION)
        return history.published if history else []

    def latest(self) -> str | None:
        history = self.history()
        return history[-1].release if history else None

    def find(self, release: str | None = None) -> str:
        """The id of the latest release, of the last `trial`, or of the one whose id starts as given."""
        if release == "trial" and (last_trial := self.trials.latest()):
            return last_trial
        known = [entry.release for entry in self.history()]
        if release not in (None, "latest"):
            known += [entry.release for entry in self.trials.history()]
        if not known:
            raise SpeechAssetsError(
                f"`{self.name}` has no release yet; run `speech-assets build {self.name}`."
            )
        if release in (None, "latest"):
            return known[-1]
        matches = {name for name in known if name.startswith(str(release))}
        if len(matches) != 1:
            listed = ", ".join(dict.fromkeys(known[:-11:-1]))
            raise SpeechAssetsError(f"`{release}` names no one release of `{self.name}`; it has {listed}.")
        return matches.pop()

    def manifest(self, release: str) -> Manifest:
        manifest = read_manifest(self.release_path(release))
        if manifest is None:
            raise SpeechAssetsError(f"The release {self.release_path(release)} has been removed.")
        return manifest

    def provenance(self, release: str) -> Provenance | None:
        return files.read_record(self.lineage_path(release) / "lineage.json", Provenance, FORMAT_VERSION)

    def assemble(self, manifest: Manifest, sources: Mapping[str, Path]) -> None:
        """Puts a release's files in place. Given a release that exists, it replaces the files named.

        Shards have been flushed by their writer.
        """
        folder = self.release_path(manifest.id)
        if files.is_local(folder) and not folder.exists():
            with files.draft(folder.parent) as drafted:
                self._fill(drafted, manifest, sources)
                drafted.rename(folder)
        else:  # an object store cannot rename: there, a folder is a release once it has its manifest
            self._fill(folder, manifest, sources)

    def _fill(self, folder: Path, manifest: Manifest, sources: Mapping[str, Path]) -> None:
        shards = manifest.shards
        with ThreadPoolExecutor(LINKERS) as threads:
            each = map if files.is_local(folder) else threads.map
            list(each(lambda name: files.link(sources[name], folder / name, flushed=name in shards), sources))
        files.write_json(folder / MANIFEST, manifest)

    def attach_lineage(self, release: str, ledger: Path, provenance: Provenance) -> None:
        files.link(ledger, self.ledger_path(release))
        files.write_json(self.lineage_path(release) / "lineage.json", provenance)

    def write_history(self, published: list[Published]) -> None:
        files.write_json(self._history, History(FORMAT_VERSION, published))

    def promote(self, release: str) -> None:
        """Makes a whole release the latest."""
        if self.latest() != release:
            now = datetime.now(UTC).replace(microsecond=0)
            self.write_history([*self.history(), Published(release, now)])
        if files.is_local(self.folder) and not self.trial:
            # A convenience that nothing of ours reads, so a file system without links does without it.
            with contextlib.suppress(OSError), files.draft(self.folder) as drafted:
                drafted.symlink_to(Path("releases", release))
                drafted.replace(self.folder / "latest")

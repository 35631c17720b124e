"""What a project no longer needs, and how it is removed."""

from dataclasses import dataclass, field
from pathlib import Path

from speech_assets.project import Project
from speech_assets.store import files
from speech_assets.store.cache import Cache


@dataclass
class Garbage:
    releases: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each dataset, the releases that go and why."""
    paths: list[Path] = field(default_factory=list)
    """Files and folders that go whole."""
    entries: dict[Path, set[str]] = field(default_factory=dict)
    """The keys that go from each cache pack."""
    n_work_files: int = 0
    n_entries: int = 0
    n_opted_out: int = 0
    """How many of those cache entries are of samples that opted out."""
    n_bytes: int = 0
    notes: list[str] = field(default_factory=list)
    """What stays that one might expect to go, and why."""

    def __bool__(self) -> bool:
        return bool(self.paths or self.entries)

    def counts(self) -> dict[str, object]:
        return {
            "releases": self.releases,
            "work_files": self.n_work_files,
            "cache_entries": self.n_entries,
            "opted_out_entries": self.n_opted_out,
            "bytes": self.n_bytes,
            "notes": self.notes,
        }


def remove(project: Project, garbage: Garbage) -> None:
    """Each step leaves a state that opens, so a kill on the way loses nothing."""
    for name, releases in garbage.releases.items():
        store = project.store(name)
        if history := store.history():
            store.write_history([entry for entry in history if entry.release not in releases])
    for pack, keys in garbage.entries.items():
        Cache(pack.parent, project.index).forget(pack.name, keys)
    for path in garbage.paths:
        files.remove(path)
    project.index.forget_packs()

"""Finds what a project no longer needs. The latest releases and the sources always stay."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

from speech_assets.errors import SpeechAssetsError
from speech_assets.project import Project
from speech_assets.stages import opt_outs, partitioned, published, selected
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.scan import last_scan
from speech_assets.store import files, sql
from speech_assets.store.cache import Cache, cache_folder
from speech_assets.store.datasets import DatasetStore
from speech_assets.upkeep import cache_use
from speech_assets.upkeep.cache_use import Clips
from speech_assets.upkeep.garbage import Garbage

_CHECKSUM = re.compile(rb"[0-9a-f]{64}")
_CACHE_NAME = re.compile(r".+-[0-9a-f]{16}")


def find_garbage(project: Project, names: list[str], keep: int, speech: bool) -> Garbage:
    """The cache is shared, so every dataset under `data_dir` has its say, named or not."""
    data_dir = files.location(project.data_dir)
    with sql.database(data_dir) as db:
        search = _Search(project, db)
        for folder in files.list_folder(data_dir):
            store = DatasetStore(folder)
            if store.latest() or any((s.work.folder / "objects").exists() for s in (store, store.trials)):
                search.dataset(store, keep if store.name in names else None)
        search.cache(speech)
    search.garbage.n_bytes += _freed_bytes(search.garbage.paths)
    return search.garbage


class _Search:
    def __init__(self, project: Project, db: duckdb.DuckDBPyConnection) -> None:
        self.project, self.db, self.garbage = project, db, Garbage()
        self.inputs = _inputs_in_data_dir(project)
        self.in_use: dict[str, list[Clips]] = defaultdict(list)
        """For each cache folder, the clips of the ledgers that stay."""
        self.spared: set[str] | None = set()
        """The cache folders of unfinished builds. None if they cannot be told."""
        self.opted_out: list[Clips] = []

    def dataset(self, store: DatasetStore, keep: int | None) -> None:
        """With no `keep`, nothing of its own goes."""
        dataset, live = None, None
        if store.name in self.project.names:
            dataset = Dataset(self.project, store.name)
            live = self._live_work(dataset)
        elif not store.latest():
            self._spare_all(f"{store.folder} is an unfinished dataset of another recipe")
        else:
            self.garbage.notes.append(
                f"{store.folder} is not in the recipe, so its releases and its cache stay, with any samples "
                "that have opted out since. Delete the folder if it is no longer wanted."
            )
        going = self._old_releases(dataset, keep) if dataset and keep else {}
        for path in files.list_folder(store.folder / "releases"):
            if path.name not in going and (provenance := store.provenance(path.name)):
                clips = cache_use.clips_in(self.db, [store.ledger_path(path.name)])
                for name in provenance.caches:
                    self.in_use[name].append(clips)
                if live is None and self.spared is not None:
                    self.spared.update(provenance.caches)
        if keep and dataset:
            self._sweep_work(store, live)

    def cache(self, speech: bool) -> None:
        """Unused `speech` goes only if asked, since it may have been paid for and cannot be had again."""
        if self.spared is None:
            return
        opted_out, n_spared = cache_use.union(self.opted_out), 0
        for folder in files.list_folder(cache_folder(files.location(self.project.data_dir))):
            if folder.name in self.spared or not _CACHE_NAME.fullmatch(folder.name):
                continue
            in_use = cache_use.union(self.in_use.get(folder.name, ()))
            cache = Cache(folder, self.project.index)
            only_opt_outs = cache.kind == "speech" and not speech
            for pack in files.list_folder(folder):
                subjects, keys = cache_use.subjects(cache, pack.name), cache.keys_in(pack.name)
                unused = ~cache_use.among(subjects.values(), in_use)
                purged = unused & cache_use.among(subjects.values(), opted_out)
                self.garbage.n_opted_out += int(purged.sum())
                n_spared += int((unused & ~purged).sum()) * only_opt_outs
                going = set(itertools.compress(subjects, purged if only_opt_outs else unused))
                self._thin(pack, keys, going if folder.name in self.in_use or only_opt_outs else set(keys))
            self._sweep_drafts(folder)
        if n_spared:
            self.garbage.notes.append(
                f"{n_spared:,} unused clips of synthesized speech stay; `--speech` removes them."
            )
        everything = cache_use.union(itertools.chain(*self.in_use.values()))
        if n_staying := int(cache_use.among(opted_out, everything).sum()):
            self.garbage.notes.append(
                f"The audio of {n_staying:,} samples that opted out is still in use, under another id or in "
                "another dataset or release, so it stays in the cache."
            )

    def _thin(self, pack: Path, keys: list[str], going: set[str]) -> None:
        if len(going) == len(keys):
            self.garbage.n_entries += len(keys) * self._discard(pack)
        elif going:
            self.garbage.entries[pack] = going
            self.garbage.n_entries += len(going)
            self.garbage.n_bytes += (files.size(pack) or 0) * len(going) // len(keys)

    def _live_work(self, dataset: Dataset) -> set[str] | None:
        """The work files that the latest release rests on, or None if the dataset is not up to date."""
        try:
            scan, caches = last_scan(dataset.store), published.cache_names(dataset)
            publication = scan and published.current(dataset, scan)
        except SpeechAssetsError as error:
            self._spare_all(f"`{dataset.name}` cannot be looked at ({str(error).rstrip('.')})")
            return None
        if not scan or not publication or not (selection := selected.current(dataset, scan)):
            self.spared = None if self.spared is None else self.spared | set(caches)
            self.garbage.notes.append(
                f"`{dataset.name}` is not up to date, so its work and its cache stay; build it first."
            )
            return None
        stages = layout_of(dataset.format_class).stages
        outputs = (out.file for p in scan.partitions for out in partitioned.outputs(dataset, stages, p))
        live = {file.sha256 for file in (*scan.files, *outputs, selection.ledger, selection.places)}
        return live | {file.sha256 for file in publication.manifest.files.values()}

    def _old_releases(self, dataset: Dataset, keep: int) -> dict[str, str]:
        store, going = dataset.store, {}
        newest_first = list(dict.fromkeys(entry.release for entry in reversed(store.history())))
        trials = {entry.release for entry in store.trials.history()}
        opt_outs.register(self.db, dataset.recipe)
        folders = [
            path for kind in ("releases", "lineage") for path in files.list_folder(store.folder / kind)
        ]
        for release in sorted({path.name for path in folders if re.fullmatch("[0-9a-f]{12}", path.name)}):
            holds_opt_outs = self._holds_opt_outs(store.ledger_path(release))
            if release in newest_first[:1]:
                if holds_opt_outs:
                    self.garbage.notes.append(
                        f"The latest release of `{store.name}` holds opt-outs; build it again."
                    )
            elif holds_opt_outs or release not in newest_first[:keep]:
                why = (
                    "old"
                    if release in newest_first
                    else "a trial"
                    if release in trials
                    else "never published"
                )
                if self._discard(store.release_path(release)) and self._discard(store.lineage_path(release)):
                    going[release] = "holds samples that opted out" if holds_opt_outs else why
        if self._holds_opt_outs(store.attempt):
            self._discard(store.attempt)
        for report in files.list_folder(self.project.reports(store.name)):
            if report.stem not in newest_first[:keep] or report.stem in going:
                self._discard(report)
        if going:
            self.garbage.releases[store.name] = going
        return going

    def _holds_opt_outs(self, ledger: Path) -> bool:
        held = f"{opt_outs.LISTED} AND reason IS DISTINCT FROM 'excluded'"
        try:
            found = (
                ledger.exists()
                and self.db.execute(f"FROM {sql.parquet(ledger)} WHERE {held} LIMIT 1").fetchall()
            )
        except duckdb.InvalidInputException:
            raise SpeechAssetsError(f"{ledger} is damaged; build again, or delete its release.") from None
        if found:
            self.opted_out.append(cache_use.clips_in(self.db, [ledger], held))
        return bool(found)

    def _sweep_work(self, store: DatasetStore, live: set[str] | None) -> None:
        self._discard(store.trials.work.folder)
        for folder in ("", "releases", "work", "work/objects", "work/receipts"):
            self._sweep_drafts(store.folder / folder)
        if live is None:
            return
        for path in files.list_folder(store.work.folder / "objects"):
            self.garbage.n_work_files += path.name not in live and self._discard(path)
        for path in files.list_folder(store.work.folder / "receipts"):
            if any(checksum.decode() not in live for checksum in _CHECKSUM.findall(path.read_bytes())):
                self._discard(path)

    def _sweep_drafts(self, folder: Path) -> None:
        for path in sorted(folder.glob(f"{files.UNFINISHED}*")):
            self.garbage.n_work_files += self._discard(path)

    def _spare_all(self, why: str) -> None:
        self.spared = None
        self.garbage.notes.append(f"{why}, so the whole cache stays.")

    def _discard(self, path: Path) -> bool:
        """Marks a path to go, unless a recipe reads from it, as it may from another dataset's release."""
        place = _place(str(path))
        if any(location.startswith(place) or place.startswith(location) for location in self.inputs):
            self.garbage.notes.append(f"{path} stays, since the recipe reads from it.")
            return False
        if path.exists() or path.is_symlink():
            self.garbage.paths.append(path)
        return True


def _inputs_in_data_dir(project: Project) -> list[str]:
    def texts(value: Any) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            for member in value.values() if isinstance(value, dict) else value:
                yield from texts(member)

    recipes = [project.recipe(name).model_dump(mode="json", serialize_as_any=True) for name in project.names]
    data_dir = _place(project.data_dir)
    return [
        place for place in map(_place, texts(recipes)) if place.startswith(data_dir) and place != data_dir
    ]


def _place(location: str) -> str:
    """With its links followed, and a closing slash."""
    return f"{Path(location).resolve() if Path(location).is_absolute() else location}/"


def _freed_bytes(paths: list[Path]) -> int:
    """A file that has a hard link elsewhere frees nothing."""
    freed, links = 0, Counter[int]()
    for path in paths:
        for file in [file for _, file in files.walk(path)] if path.is_dir() else [path]:
            if files.is_local(file):
                status = file.lstat()
                links[status.st_ino] += 1
                freed += status.st_size if links[status.st_ino] == status.st_nlink else 0
            else:
                freed += files.size(file) or 0
    return freed

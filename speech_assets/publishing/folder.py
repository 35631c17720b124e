"""Pushes to a folder or an fsspec URL, which then holds the release's files at its top.

Changed files are first uploaded into `.push/` under their checksums, so the release that is there stays
whole through the long part, and what an interrupted push has uploaded is not uploaded again. Then
`release.json` is taken away, the files are moved into place, and the new `release.json` is written.
In between, copies of both manifests in `.push/` say which files are ours.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from speech_assets.publishing.outgoing import TRANSFERS, Outgoing, Pushed, refuse_to_replace
from speech_assets.store import files
from speech_assets.store.datasets import FORMAT_VERSION, MANIFEST, Manifest, ReleaseFile, read_manifest

T = TypeVar("T")

STAGING = ".push"


def push_to_folder(release: Outgoing, target: Path) -> Pushed:
    manifest, staging = release.manifest, target / STAGING
    previous = read_manifest(target)
    records = [path for path in files.list_folder(staging) if path.suffix == ".json"]
    ours: dict[str, set[ReleaseFile]] = defaultdict(set)
    for record in (previous, *(files.read_record(path, Manifest, FORMAT_VERSION) for path in records)):
        for name, file in record.files.items() if record else ():
            if not name.startswith("/") and ".." not in name.split("/"):
                ours[name].add(file)

    sizes = _each(lambda name: files.size(target / name), {*manifest.files, *ours})

    def in_place(name: str) -> bool:
        file = manifest.files[name]
        if sizes[name] != file.size:
            return False
        on_record = ours.get(name) == {file} and not files.is_local(target)  # which spares a download
        return on_record or files.checksum(target / name) == file.sha256

    changed = [name for name, same in _each(in_place, manifest.files).items() if not same]
    going = [name for name in (*changed, *ours.keys() - manifest.files.keys()) if sizes[name] is not None]
    pushed = _each(lambda name: _is_ours(target, name, sizes[name], ours.get(name, set())), going)
    refuse_to_replace(str(target), (name for name in changed if name in pushed and not pushed[name]))
    stale = [name for name in pushed if pushed[name] and name not in manifest.files]

    if changed or stale or previous != manifest:
        staged = _each(lambda name: _stage(release, name, staging), changed)
        for record in filter(None, (previous, manifest)):
            files.write_json(staging / f"{record.id}.json", record)
        _switch(target, manifest, staged, stale)
    _clear(staging)
    return release.outcome(str(target), changed, len(stale))


def _each(work: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
    threads, ordered = ThreadPoolExecutor(TRANSFERS), sorted(names)
    try:
        return dict(zip(ordered, threads.map(work, ordered), strict=True))
    finally:
        threads.shutdown(cancel_futures=True)


def _is_ours(target: Path, name: str, size: int | None, pushed: set[ReleaseFile]) -> bool:
    """Whether the file still has bytes that were pushed, and no link leads to it."""
    path = target / name
    if files.is_local(path) and path.resolve() != target.resolve() / name:
        return False
    return size in {file.size for file in pushed} and files.checksum(path) in {file.sha256 for file in pushed}


def _stage(release: Outgoing, name: str, staging: Path) -> Path:
    file = release.manifest.files[name]
    staged = staging / files.fingerprint(name, file.sha256)
    if files.size(staged) != file.size:
        with release.verified(name) as source:
            files.copy(source, staged)
    return staged


def _switch(target: Path, manifest: Manifest, staged: Mapping[str, Path], stale: list[str]) -> None:
    (target / MANIFEST).unlink(missing_ok=True)
    _each(lambda name: files.move(staged[name], target / name), staged)
    _each(lambda name: (target / name).unlink(missing_ok=True), stale)
    files.write_json(target / MANIFEST, manifest)


def _clear(staging: Path) -> None:
    """Removes the records, and uploads for a release that was never switched to."""
    for path in files.children(staging):
        if path.name.startswith(files.UNFINISHED) or _is_digest(path.name.removesuffix(".json")):
            path.unlink(missing_ok=True)
    if files.is_local(staging):
        with contextlib.suppress(OSError):
            staging.rmdir()


def _is_digest(name: str) -> bool:
    return len(name) in (12, 32) and not name.strip("0123456789abcdef")

"""Checks a release as it lies now, from its bytes alone."""

from collections.abc import Iterator, Sequence

from speech_assets.formats import suites
from speech_assets.formats.suites import MOST_LISTED, CheckResult
from speech_assets.release import Release
from speech_assets.stages.shards import ROWS_A_VALIDATION
from speech_assets.store import files
from speech_assets.store.datasets import MANIFEST, DatasetStore


def verify(release: Release) -> list[CheckResult]:
    """The checksums, and then the format's expectations over every shard that is whole."""
    manifest = release.manifest
    present = {name for name, _ in files.walk(release.path) if not name.startswith(".")}
    damaged = {
        name: f"{name} has other bytes than were written" if name in present else f"{name} is missing"
        for name, file in manifest.files.items()
        if name not in present or files.checksum(release.path / name) != file.sha256
    }
    # `datasets` finds shards by a pattern, so it would load a stray one too.
    strays = [f"{name} is not part of it" for name in sorted(present - {*manifest.files, MANIFEST})]
    results = [_result("checksums", len(manifest.files), [*damaged.values(), *strays])]
    if release.path.parent.name == "releases" and (release.path.parent.parent / "lineage").exists():
        results.append(_result("lineage", 1, list(_lineage_faults(release))))
    if damaged.keys() - manifest.shards.keys() - {"README.md"}:  # the expectations need the tokenizer
        return results
    return results + suites.merge(_expectations(release, [n for n in manifest.shards if n not in damaged]))


def _result(name: str, checked: int, findings: Sequence[str]) -> CheckResult:
    return CheckResult(name, checked, len(findings), findings=tuple(findings[:MOST_LISTED]))


def _lineage_faults(release: Release) -> Iterator[str]:
    store = DatasetStore(release.path.parent.parent)
    if release.path.name != release.id:
        yield f"{MANIFEST} has been changed: it is not that of release {release.path.name}"
        return
    provenance, ledger = store.provenance(release.id), store.ledger_path(release.id)
    if provenance is None or not ledger.exists():
        yield f"files are missing from {store.lineage_path(release.id)}"
    elif files.checksum(ledger) != provenance.ledger_sha256:
        yield f"{ledger} has other bytes than were written"


def _expectations(release: Release, shards: Sequence[str]) -> Iterator[CheckResult]:
    ids: list[str] = []
    facts: list[suites.Facts] = []
    for name in shards:
        ids += [f"{name}:{row}" for row in range(release.manifest.files[name].rows or 0)]
        facts += map(release.format.facts, release.format.read_shard(release.path / name))
        if len(ids) >= ROWS_A_VALIDATION or name == shards[-1]:
            # A release need not hold its samples' ids, so what compares a record with its id is left out.
            claims = [
                claim for claim in release.format.expectations() if not facts or claim.column in facts[0]
            ]
            yield from suites.validate(claims, ids, facts)
            ids, facts = [], []

"""`published`: assembles a release, checks it, and only then makes it the latest."""

import contextlib
import functools
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import card, suites
from speech_assets.formats.base import Expectation, Format
from speech_assets.formats.suites import CheckResult
from speech_assets.lineage.statistics import Statistics
from speech_assets.stages import gates, opt_outs, partitioned, precision, screening, selected
from speech_assets.stages.clips import speech_cache
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.encoded import encode_waveform, encoding_cache
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.proof import proof_cache
from speech_assets.stages.raw_audio import hearing_cache, measurement_cache
from speech_assets.stages.scan import Scan
from speech_assets.stages.selected import Selection
from speech_assets.stages.shards import write_shards
from speech_assets.store.datasets import FORMAT_VERSION, MANIFEST, Manifest, Provenance, ReleaseFile
from speech_assets.store.files import fingerprint
from speech_assets.store.work import Damaged

VERSION = 1
LIBRARIES = (
    "speech-assets",
    "torch",
    "numpy",
    "av",
    "soxr",
    "pillow",
    "pyarrow",
    "tokenizers",
    "onnxruntime",
)
OWN_CHECKS = {
    "accounting": "Inputs = kept + dropped, and every kept sample has a place in a shard.",
    "split_overlap": "No speaker, sentence or audio stands in two splits. This one only warns.",
    opt_outs.CHECK: opt_outs.DESCRIPTION,
}


class Publication(msgspec.Struct, frozen=True):
    manifest: Manifest
    checks: list[CheckResult]


def checks(format_class: type[Format]) -> Mapping[str, str]:
    return {**format_class.checks, **OWN_CHECKS}


def current(dataset: Dataset, scan: Scan) -> Publication | None:
    """The publication, if the latest release is whole and is what the scan and the recipe would give."""
    selection = selected.current(dataset, scan)
    found = selection and dataset.work.receipt("published", _fingerprint(dataset, selection), Publication)
    if not selection or not found:
        return None
    store, release = dataset.store, found.manifest.id
    if store.latest() != release or _damaged_files(dataset, found.manifest):
        return None
    whole = (dataset.index.checksum(store.release_path(release) / MANIFEST) or "").startswith(release)
    traced = dataset.index.checksum(store.ledger_path(release)) == selection.ledger.sha256
    with contextlib.suppress(SpeechAssetsError):  # a damaged record is written again
        return found if whole and traced and store.provenance(release) else None
    return None


def publish(dataset: Dataset, scan: Scan) -> Publication:
    """Brings the latest release up to date. Raises `ChecksFailed`, and leaves it alone, if a check fails."""
    with dataset.exclusive():
        found = current(dataset, scan)
        damage: set[str] = set()
        while found is None:
            try:
                found = _publish(dataset, scan)
            except Damaged as error:  # and so forgotten: it is made again, unless it comes out damaged twice
                if str(error) in damage:
                    raise
                damage.add(str(error))
        dataset.store.attempt.unlink(missing_ok=True)
        return found


def _publish(dataset: Dataset, scan: Scan) -> Publication:
    work, store = dataset.work, dataset.store
    selection = selected.select(dataset, scan)
    ledger = work.verified(selection.ledger)
    passed = gates.check_gates(dataset, scan, selection)
    suites.require(passed)
    stored, results = write_shards(dataset, selection)
    figures = selection.figures
    results += [_accounting(selection, figures), _overlap(figures), opt_outs.check(dataset.recipe, ledger)]
    suites.require(results)

    dataset.progress.note("publishing")
    listed = {
        s.name: ReleaseFile(stored[s.name].sha256, stored[s.name].size, s.split, s.rows)
        for s in selection.shards
    }
    manifest = _manifest(dataset, selection, listed, precision.agreement(dataset, ledger))
    contents = dataset.format.side_files(functools.partial(encode_waveform, dataset))
    contents["README.md"] = card.render(dataset.format, manifest, figures).encode()
    for name, content in contents.items():
        stored[name] = work.add(functools.partial(Path.write_bytes, data=content))
        listed[name] = ReleaseFile(stored[name].sha256, stored[name].size)
    manifest = msgspec.structs.replace(manifest, files=dict(sorted(listed.items())))

    store.assemble(manifest, {name: work.path(stored[name]) for name in _damaged_files(dataset, manifest)})
    every_check = [*_partition_checks(dataset, scan), *passed, *results]
    store.attach_lineage(manifest.id, ledger, _provenance(dataset, selection, every_check))
    store.promote(manifest.id)
    publication = Publication(manifest, results)
    work.record("published", _fingerprint(dataset, selection), publication)
    return publication


def _partition_checks(dataset: Dataset, scan: Scan) -> list[CheckResult]:
    """Those that the shards do not undergo again."""
    stages = layout_of(dataset.format_class).stages
    outputs = (output for p in scan.partitions for output in partitioned.outputs(dataset, stages, p))
    return suites.merge(c for output in outputs for c in output.checks if c.name not in dataset.format.checks)


def _models(dataset: Dataset) -> dict[str, str]:
    return {"codec": dataset.model.weights.origin, **dataset.format.models()}


def _fingerprint(dataset: Dataset, selection: Selection) -> str:
    described = dataset.recipe.public(), _models(dataset), dataset.model.digest, card.version()
    inputs = selection.fingerprint, dataset.limit, sorted(screening.read_exclusions(dataset.recipe))
    return fingerprint(VERSION, inputs, dataset.format.identity(), described)


def _manifest(
    dataset: Dataset, selection: Selection, listed: Mapping[str, ReleaseFile], agreement: str | None
) -> Manifest:
    return Manifest(
        FORMAT_VERSION,
        dataset.recipe.public(),
        _models(dataset),
        dataset.model.digest,
        msgspec.json.decode(msgspec.json.encode(dataset.spec)),
        selection.inputs,
        selection.kept,
        selection.dropped,
        selection.kept_hours,
        dict(sorted(listed.items())),
        dataset.limit,
        agreement,
    )


def _damaged_files(dataset: Dataset, manifest: Manifest) -> list[str]:
    """The files that the release's folder lacks, or holds with other bytes."""
    folder = dataset.store.release_path(manifest.id)
    return [
        name for name, file in manifest.files.items() if dataset.index.checksum(folder / name) != file.sha256
    ]


def _accounting(selection: Selection, figures: Statistics) -> CheckResult:
    facts: dict[str, Any] = {
        "inputs_unaccounted_for": [selection.inputs - selection.kept - sum(selection.dropped.values())],
        "kept_without_a_place": [selection.kept - figures.placed],
    }
    [result] = suites.validate([Expectation("accounting", name) for name in facts], ["the release"], [facts])
    return result


def _overlap(figures: Statistics) -> CheckResult:
    shared = [pair for pair in figures.overlap if pair.speakers or pair.sentences or pair.clips]
    findings = tuple(
        f"{pair.first} and {pair.second} have in common: speakers {pair.speakers:,}, "
        f"sentences {pair.sentences:,}, identical clips {pair.clips:,}"
        for pair in shared
    )
    return CheckResult("split_overlap", len(figures.overlap), len(shared), findings=findings, blocking=False)


def cache_names(dataset: Dataset) -> list[str]:
    """The cache folders that a build of the dataset uses."""
    caches = [measurement_cache(dataset), encoding_cache(dataset), proof_cache(dataset)]
    caches += layout_of(dataset.format_class).caches(dataset)
    if dataset.recipe.synthesis:
        caches.append(speech_cache(dataset))
    if dataset.recipe.transcript_check:
        caches.append(hearing_cache(dataset, dataset.recipe.transcript_check))
    return [cache.folder.name for cache in caches]


@functools.cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def _provenance(dataset: Dataset, selection: Selection, results: list[CheckResult]) -> Provenance:
    return Provenance(
        FORMAT_VERSION,
        selection.ledger.sha256,
        dataset.recipe.weights,
        selection.devices or ([] if dataset.pre_encoded else dataset.workers.devices),
        _versions(),
        cache_names(dataset),
        msgspec.to_builtins(results),
    )

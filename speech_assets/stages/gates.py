"""The two gates that keep an unattended build from publishing a damaged corpus."""

import pyarrow.parquet as pq
from msgspec.structs import replace

from speech_assets.formats.suites import CheckResult
from speech_assets.reasons import FAILED_DOWNLOAD, FAULTS
from speech_assets.stages import partitioned
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.scan import Scan
from speech_assets.stages.selected import Selection
from speech_assets.store import files, sql
from speech_assets.store.datasets import MANIFEST

CHECKS = {
    "fault_gate": "Few inputs were lost to faults, such as missing or unreadable files.",
    "shrink_gate": "The corpus has not shrunk much since the latest release.",
    "something_kept": "At least one sample is kept.",
}


def check_gates(dataset: Dataset, scan: Scan, selection: Selection) -> list[CheckResult]:
    """The verdicts. A build that fails one leaves its ledger where `why` and `drops` can read it."""
    results = [_faults(dataset, selection), _shrinkage(dataset, selection), _anything(dataset, selection)]
    if dataset.limit:  # a trial is for seeing what goes wrong
        return [replace(result, blocking=result.name == "something_kept") for result in results]
    if not all(result.passed for result in results):
        files.link(dataset.work.path(selection.ledger), dataset.store.attempt)
    if not results[0].passed:
        _forget_refusals(dataset, scan)
    return results


def _counts(dropped: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())


def _listing(dataset: Dataset) -> str:
    if dataset.limit:
        return "this was a trial, and `speech-assets estimate` looks at the whole corpus"
    return f"`speech-assets drops {dataset.name} --release attempt` lists them"


def _faults(dataset: Dataset, selection: Selection) -> CheckResult:
    gates = dataset.recipe.gates

    def is_few(n_faults: int) -> bool:
        return n_faults < gates.min_faults or n_faults <= gates.max_fault_share * selection.inputs

    if is_few(sum(selection.dropped.get(reason, 0) for reason in FAULTS)):  # the ledger can only show fewer
        return CheckResult("fault_gate", selection.inputs)
    lost = f"""
        {sql.parquet(dataset.work.path(selection.ledger))}
        WHERE reason IN ({", ".join(map(sql.quote, sorted(FAULTS)))})
            AND NOT (reason = 'missing_image' AND starts_with(detail, {sql.quote(FAILED_DOWNLOAD)}))
    """
    with sql.database(dataset.work.folder) as db:
        faults = dict(
            db.execute(f"SELECT reason, count(*) FROM {lost} GROUP BY 1 ORDER BY 2 DESC, 1").fetchall()
        )
        if is_few(total := sum(faults.values())):
            return CheckResult("fault_gate", selection.inputs)
        examples = db.execute(f"SELECT id, origin, detail FROM {lost} LIMIT 20").fetchall()
    finding = (
        f"{total:,} of {selection.inputs:,} inputs were lost to faults ({_counts(faults)}), more than "
        f"{gates.max_fault_share:.0%}. The first is at {examples[0][1]}: {examples[0][2]} "
        f"{_listing(dataset)}; to publish anyway, set `gates: {{max_fault_share: 1}}`"
    )
    return CheckResult("fault_gate", selection.inputs, total, tuple(row[0] for row in examples), (finding,))


def _shrinkage(dataset: Dataset, selection: Selection) -> CheckResult:
    latest = None if dataset.limit else dataset.store.latest()
    before = _inputs_of(dataset, latest) if latest else 0
    if (lost := before - selection.inputs) <= dataset.recipe.gates.max_shrink_share * before:
        return CheckResult("shrink_gate", selection.inputs)
    finding = (
        f"the corpus has {selection.inputs:,} inputs where release {latest} had {before:,}. "
        "Is a disk unmounted? If it was meant, set `gates: {max_shrink_share: 1}` for one build"
    )
    return CheckResult("shrink_gate", before, lost, findings=(finding,))


def _inputs_of(dataset: Dataset, release: str) -> int:
    """The ledger stands in for a damaged manifest, which must not stop the build that would mend it."""
    folder = dataset.store.release_path(release)
    if (dataset.index.checksum(folder / MANIFEST) or "").startswith(release):
        return dataset.store.manifest(release).inputs
    try:
        with dataset.store.ledger_path(release).open("rb") as ledger:
            return pq.read_metadata(ledger).num_rows
    except (OSError, ValueError):  # it is gone or damaged too
        return 0


def _anything(dataset: Dataset, selection: Selection) -> CheckResult:
    if selection.kept:
        return CheckResult("something_kept", selection.inputs)
    finding = (
        f"all {selection.inputs:,} inputs were dropped ({_counts(selection.dropped)}); {_listing(dataset)}"
    )
    return CheckResult("something_kept", selection.inputs, max(1, selection.inputs), findings=(finding,))


def _forget_refusals(dataset: Dataset, scan: Scan) -> None:
    """A synthesizer that refuses this much is more likely set up wrongly than right, so it is asked again."""
    first = layout_of(dataset.format_class).stages[:1]
    for partition in scan.partitions:
        for output in partitioned.outputs(dataset, first, partition):
            if "synthesis_failed" in output.dropped:
                dataset.work.receipt_path(first[0].name, output.fingerprint).unlink(missing_ok=True)

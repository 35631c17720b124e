"""What a refresh has left to do, going by the store and by Dagster's records."""

from collections.abc import Iterable

import dagster as dg
from filelock import FileLock

from speech_assets.orchestration.assets import ATTENDED_TAG, is_attended
from speech_assets.orchestration.pushed import is_pushed
from speech_assets.stages import published, selected
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.scan import Partition, Scan

DATASET_TAG = "speech_assets/dataset"
UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def job_name(dataset: str, purpose: str) -> str:
    return f"{dataset}_{purpose}"


def due(instance: dg.DagsterInstance, dataset: Dataset, scan: Scan) -> list[Partition]:
    """The partitions to run: those out of date, and those that this instance has no record of."""
    last_stage = dg.AssetKey([dataset.name, layout_of(dataset.format_class).stages[-1].name])
    recorded = instance.get_materialized_partitions(last_stage)
    pending = {partition.key for partition in selected.pending(dataset, scan)}
    return [
        partition
        for partition in scan.partitions
        if partition.key in pending or partition.key not in recorded
    ]


def settled(instance: dg.DagsterInstance, dataset: Dataset, scan: Scan) -> published.Publication | None:
    """The latest release, if it is up to date and is the one that this instance shows."""
    # After a gate has stopped a build, the last stages run again to say that it no longer does.
    found = None if dataset.store.attempt.exists() else published.current(dataset, scan)
    if found and not is_pushed(instance, dataset, found.manifest.id):
        return None
    event = instance.get_latest_materialization_event(dg.AssetKey([dataset.name, "published"]))
    shown = event and event.asset_materialization and event.asset_materialization.metadata.get("release")
    return found if found and shown and shown.value == found.manifest.id else None


def attending(dataset: Dataset) -> FileLock:
    """Held by the process that is building a dataset: a command, a Python program or a refresh."""
    return FileLock(dataset.project.state_dir / f"{dataset.name}.lock")


def close_abandoned_runs(instance: dg.DagsterInstance, name: str) -> None:
    """Ends the record of the runs of a build that was killed. The caller holds `attending`."""
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED, tags={ATTENDED_TAG: name})):
        if is_attended(run):
            instance.report_run_failed(run, "The process that was building has gone.")


def concerns(run: dg.DagsterRun, name: str) -> bool:
    return run.tags.get(DATASET_TAG) == name or _any_of(run.asset_selection, name)


def in_flight(instance: dg.DagsterInstance, name: str) -> bool:
    """Whether a run or a backfill of the dataset has yet to end."""
    running = any(concerns(run, name) for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)))
    return running or any(
        backfill.status.value in ("REQUESTED", "CANCELING") and _any_of(backfill.asset_selection, name)
        for backfill in instance.get_backfills(limit=20)
    )


def _any_of(keys: Iterable[dg.AssetKey] | None, name: str) -> bool:
    return any(key.path[0] == name for key in keys or ())

"""Unattended refreshes: a schedule or a click runs the scan, and the sensor sees the rest through."""

from collections.abc import Sequence
from typing import Any

import dagster as dg
from filelock import FileLock, Timeout

from speech_assets.orchestration.assets import ATTENDED_TAG
from speech_assets.orchestration.resources import Datasets
from speech_assets.recipe import Recipe
from speech_assets.stages import published, selected
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.scan import Partition, Scan, last_scan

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
    found = published.current(dataset, scan)
    event = instance.get_latest_materialization_event(dg.AssetKey([dataset.name, "published"]))
    shown = event and event.asset_materialization and event.asset_materialization.metadata.get("release")
    return found if found and shown and shown.value == found.manifest.id else None


def attending(dataset: Dataset) -> FileLock:
    """Held by the process that is building a dataset from the command line or Python."""
    return FileLock(dataset.project.state_dir / f"{dataset.name}.lock")


def close_abandoned_runs(instance: dg.DagsterInstance, name: str) -> None:
    """Marks as failed the runs of a build that was killed. The caller holds `attending`."""
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED, tags={ATTENDED_TAG: name})):
        instance.report_run_failed(run, "The process that was building has gone.")


def finishing_sensor(name: str, jobs: Sequence[Any]) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{name}_finish",
        description="After a scan, runs the partitions that changed, and then publishes.",
        jobs=jobs,
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def finish(context: dg.SensorEvaluationContext, datasets: dg.ResourceParam[Datasets]) -> dg.SensorResult:
        dataset = datasets.open(name)
        try:
            with attending(dataset).acquire(blocking=False):
                close_abandoned_runs(context.instance, name)
        except Timeout:
            return dg.SensorResult(skip_reason="A build from the command line is at work.")
        return _next_runs(context, dataset)

    return finish


def _next_runs(context: dg.SensorEvaluationContext, dataset: Dataset) -> dg.SensorResult:
    """Run keys hold the scan's token, so what fails or is cancelled waits for the next scan."""
    scan, name = last_scan(dataset.store), dataset.name
    if scan is None or scan.attended or scan.token == context.cursor:
        return dg.SensorResult(skip_reason="No scan is waiting.")
    if _in_flight(context.instance, name):
        return dg.SensorResult(skip_reason="Runs of this dataset are in flight.")
    if partitions := due(context.instance, dataset, scan):
        job = job_name(name, "partition")
        return dg.SensorResult(
            [dg.RunRequest(f"{scan.token}:{p.key}", job_name=job, partition_key=p.key) for p in partitions]
        )
    if settled(context.instance, dataset, scan):
        return dg.SensorResult(skip_reason="Nothing has changed.", cursor=scan.token)
    return dg.SensorResult([dg.RunRequest(scan.token, job_name=job_name(name, "publish"))], cursor=scan.token)


def _in_flight(instance: dg.DagsterInstance, name: str) -> bool:
    def ours(keys: Any) -> bool:
        return any(key.path[0] == name for key in keys or ())

    runs = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
    if any(run.tags.get(DATASET_TAG) == name or ours(run.asset_selection) for run in runs):
        return True
    backfills = instance.get_backfills(limit=20)
    return any(
        backfill.status.value == "REQUESTED" and ours(backfill.asset_selection) for backfill in backfills
    )


def refresh_schedule(name: str, recipe: Recipe, job: Any) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{name}_schedule",
        job=job,
        cron_schedule=recipe.schedule,
        execution_timezone=recipe.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )

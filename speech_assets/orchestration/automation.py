"""What runs unattended: a dataset's refresh job, its schedule, and the sensor that follows up a scan."""

import time
from collections.abc import Callable

import dagster as dg
import msgspec
from filelock import Timeout

from speech_assets.errors import EXPLAINED, explain
from speech_assets.orchestration import refresh
from speech_assets.orchestration.assets import ATTENDED_TAG, BACKFILL_TAG
from speech_assets.orchestration.processes import close_orphaned_runs, note_process
from speech_assets.orchestration.resources import Datasets
from speech_assets.recipe import Recipe
from speech_assets.stages.scan import Partition, last_scan

REFRESH_TAG = "speech_assets/refresh"
"""`dagster.yaml` lets one run with this tag start at a time."""
UNSCANNED = "everything"
"""A dataset's one partition until its first refresh, as "Materialize all" cannot be launched with none."""
CANCEL_INTERVAL_S = 2.0


def automation(name: str, recipe: Recipe) -> dg.Definitions:
    job = refresh_job(name)
    schedules = [refresh_schedule(name, recipe, job)] if recipe.schedule else []
    return dg.Definitions(jobs=[job], sensors=[finishing_sensor(name, job)], schedules=schedules)


def refresh_job(name: str) -> dg.JobDefinition:
    """The stages' runs share this run's process, so imports and models are loaded once for all partitions."""

    @dg.op(
        name=f"build_{name}", description="Starts a run for the scan, each partition due, and the release."
    )
    def build(context: dg.OpExecutionContext, datasets: dg.ResourceParam[Datasets]) -> None:
        from speech_assets.orchestration import driver

        def on_partition(due: list[Partition], done: int) -> None:
            context.log.info(f"Partition {done + 1:,} of {len(due):,}: {due[done].key}")

        note_process(context.instance, context.run.run_id)
        try:
            dataset = datasets.open(name)
            dataset.progress.listener = _cancelling(context.instance, name)
            built = driver.build(dataset, on_partition, instance=context.instance)
        except EXPLAINED as error:
            raise dg.Failure(explain(error), allow_retries=False) from None
        except KeyboardInterrupt:
            context.instance.report_run_canceling(context.run)
            raise dg.DagsterExecutionInterruptedError from None
        news = "Published release" if built.changed else "Nothing has changed since release"
        context.log.info(f"{news} {built.release}: {built.kept:,} of {built.inputs:,} inputs are kept.")
        context.add_output_metadata(msgspec.to_builtins(built))

    @dg.job(
        name=refresh.job_name(name, "refresh"),
        description="Scans the corpus, runs the partitions that changed, and publishes if anything did.",
        tags={refresh.DATASET_TAG: name, REFRESH_TAG: "true"},
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        build()

    return job


def _cancelling(instance: dg.DagsterInstance, name: str) -> Callable[[str], None]:
    """Dagster cannot signal a run that it did not launch, so the refresh looks out for the request."""
    asked = dg.RunsFilter(statuses=[dg.DagsterRunStatus.CANCELING], tags={ATTENDED_TAG: name})
    looked_at = time.monotonic()

    def look(activity: str) -> None:
        nonlocal looked_at
        if time.monotonic() - looked_at > CANCEL_INTERVAL_S:
            looked_at = time.monotonic()
            if instance.get_runs_count(asked):
                raise dg.DagsterExecutionInterruptedError

    return look


def refresh_schedule(name: str, recipe: Recipe, job: dg.JobDefinition) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"{name}_schedule",
        job=job,
        cron_schedule=recipe.schedule or "",
        execution_timezone=recipe.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if context.instance.get_runs_count(dg.RunsFilter(job_name=job.name, statuses=refresh.UNFINISHED)):
            return dg.SkipReason("The last refresh has not ended.")
        return dg.RunRequest()

    return schedule


def finishing_sensor(name: str, job: dg.JobDefinition) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{name}_finish",
        description="When a scan from the UI leaves work undone, starts a refresh.",
        job=job,
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def finish(context: dg.SensorEvaluationContext, datasets: dg.ResourceParam[Datasets]) -> dg.SensorResult:
        instance = context.instance
        close_orphaned_runs(instance)
        if not instance.get_dynamic_partitions(name):
            instance.add_dynamic_partitions(name, [UNSCANNED])
        try:
            dataset = datasets.open(name)
            with refresh.attending(dataset).acquire(blocking=False):
                refresh.close_abandoned_runs(instance, name)
            scan = last_scan(dataset.store)
        except Timeout:
            return dg.SensorResult(skip_reason="A build is at work.")
        except EXPLAINED as error:
            return dg.SensorResult(skip_reason=explain(error))
        if scan is None or scan.attended or scan.token == context.cursor:
            return dg.SensorResult(skip_reason="No scan is waiting.")
        if refresh.in_flight(instance, name):
            return dg.SensorResult(skip_reason="Runs of this dataset are in flight.")
        # A scan is followed up once, so what fails or is cancelled waits for the next refresh.
        if _stopped(instance, name):
            return dg.SensorResult(
                skip_reason="What the scan began failed or was cancelled.", cursor=scan.token
            )
        return dg.SensorResult([dg.RunRequest(scan.token)], cursor=scan.token)

    return finish


def _stopped(instance: dg.DagsterInstance, name: str) -> bool:
    """Whether the scan's run, or another of its backfill, failed or was cancelled."""
    event = instance.get_latest_materialization_event(dg.AssetKey([name, "scan"]))
    if event is None or (run := instance.get_run_by_id(event.run_id)) is None:
        return True
    ended = [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
    if (backfill_id := run.tags.get(BACKFILL_TAG)) is None:
        return run.status in ended
    backfill = instance.get_backfill(backfill_id)
    stopped = instance.get_runs(dg.RunsFilter(statuses=ended, tags={BACKFILL_TAG: backfill_id}))
    cancelled = backfill is not None and backfill.status.value == "CANCELED"
    return cancelled or any(refresh.concerns(other, name) for other in stopped)

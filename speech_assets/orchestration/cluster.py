"""Hands a build's partitions to Celery's workers, and sees them through the loss of a worker."""

import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import dagster as dg

from speech_assets.errors import SpeechAssetsError
from speech_assets.orchestration import refresh
from speech_assets.orchestration.assets import ATTENDED_TAG, is_attended
from speech_assets.orchestration.graph import definitions
from speech_assets.orchestration.metadata import ENCODED_NOW
from speech_assets.project import Project
from speech_assets.stages import partitioned
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.scan import Partition

LAUNCHER = "speech_assets.orchestration.launcher"
MOST_ATTEMPTS = 3
"""A partition that has outlived this many workers is more likely their end than their bad luck."""
MOST_IN_FLIGHT = 1000
POLL_S = 0.5
TERSE = {"loggers": {"console": {"config": {"log_level": "INFO"}}}}


def is_cluster(instance: dg.DagsterInstance) -> bool:
    """Asks by name, since Celery is an extra."""
    return type(instance.run_launcher).__module__ == LAUNCHER


def partition_job(name: str) -> dg.JobDefinition:
    """What a worker runs, made from its own copy of the project."""
    return definitions(Project()).resolve_job_def(refresh.job_name(name, "partition"))


def run_partitions(
    instance: dg.DagsterInstance,
    job: dg.JobDefinition,
    dataset: Dataset,
    due: list[Partition],
    on_partition: Callable[[list[Partition], int], None],
) -> None:
    """Returns when all are up to date. After a failure or Ctrl-C, the runs that are left are cancelled."""
    waiting, attempts, done = deque(due), Counter[str](), 0
    flying: dict[str, Partition] = {}
    origin = dg.build_reconstructable_job(__name__, "partition_job", (dataset.name,)).get_python_origin()
    room = _room(instance)
    try:
        while waiting or flying:
            while waiting and len(flying) < room:
                partition = waiting.popleft()
                attempts[partition.key] += 1
                tags = {**job.tags, ATTENDED_TAG: dataset.name, "dagster/partition": partition.key}
                run = instance.create_run_for_job(job, run_config=TERSE, tags=tags, job_code_origin=origin)
                flying[run.run_id] = partition
                instance.launch_run(run.run_id, None)  # type: ignore[arg-type]  # Celery needs no workspace
            time.sleep(POLL_S)
            runs = instance.get_runs(dg.RunsFilter(run_ids=list(flying)))
            if len(runs) < len(flying):
                raise SpeechAssetsError("A run of this build was deleted. Finished work is kept.")
            for run in runs:
                if not run.is_finished:
                    _close_if_dead(instance, run)
                    continue
                partition = flying.pop(run.run_id)
                if _succeeded(instance, dataset, run, partition):
                    on_partition(due, done)
                    done += 1
                elif attempts[partition.key] < MOST_ATTEMPTS:
                    waiting.appendleft(partition)
                else:
                    raise SpeechAssetsError(
                        f"Partition {partition.key} was lost with its worker {MOST_ATTEMPTS} times; the "
                        "workers' logs may say why. Finished work is kept."
                    )
            busy = sum(run.status == dg.DagsterRunStatus.STARTED for run in runs)
            dataset.progress.note(f"running on {busy} of the workers" if busy else "waiting for a worker")
    finally:  # Ctrl-C may have come between a run's creation and its entry in `flying`
        left = dg.RunsFilter(
            job_name=job.name, statuses=refresh.UNFINISHED, tags={ATTENDED_TAG: dataset.name}
        )
        for run in filter(is_attended, instance.get_runs(left)):
            instance.run_launcher.terminate(run.run_id)


def _room(instance: dg.DagsterInstance) -> int:
    queue = instance.get_concurrency_config().run_queue_config
    return queue.max_concurrent_runs if queue and queue.max_concurrent_runs > 0 else MOST_IN_FLIGHT


def _close_if_dead(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    health = instance.run_launcher.check_run_worker_health(run)
    if health.status.value == "FAILED":
        again = instance.get_run_by_id(run.run_id)  # it may have ended, or been resumed, since it was listed
        if again and not again.is_finished and again.tags == run.tags:
            instance.report_run_failed(again, health.msg)


def _succeeded(
    instance: dg.DagsterInstance, dataset: Dataset, run: dg.DagsterRun, partition: Partition
) -> bool:
    """False if the run was cut off. A stage's own failure would only happen again, so it is raised."""
    if run.status == dg.DagsterRunStatus.CANCELED:
        raise SpeechAssetsError(f"The run of partition {partition.key} was cancelled. Finished work is kept.")
    if not run.is_success:
        for event in _events(instance, run, dg.DagsterEventType.STEP_FAILURE):
            failure = event.step_failure_data
            said = failure.user_failure_data and failure.user_failure_data.description
            error = failure.error.cause or failure.error
            if said or error.cls_name != dg.DagsterExecutionInterruptedError.__name__:
                raise SpeechAssetsError(f"On a worker: {said or error.message.strip()}")
        return False
    stages = layout_of(dataset.format_class).stages
    if len(partitioned.outputs(dataset, stages, partition)) < len(stages):
        raise SpeechAssetsError(
            f"A worker ran partition {partition.key}, and it is still out of date. Every machine needs the "
            "same recipe, weights, tokenizer and version of speech-assets, and the same `data_dir`."
        )
    for event in _events(instance, run, dg.DagsterEventType.ASSET_MATERIALIZATION):
        shown = event.step_materialization_data.materialization.metadata
        if (clips := shown.get(ENCODED_NOW)) and clips.value:
            dataset.progress.clips += clips.value
    return True


def _events(instance: dg.DagsterInstance, run: dg.DagsterRun, kind: dg.DagsterEventType) -> list[Any]:
    return [entry.dagster_event for entry in instance.all_logs(run.run_id, of_type=kind)]

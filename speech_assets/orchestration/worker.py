"""A Celery worker: one long-lived process that runs one partition at a time, on one GPU."""

import contextlib
import itertools
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from speech_assets.codecs.devices import available_devices
from speech_assets.errors import SpeechAssetsError
from speech_assets.orchestration.cluster import is_cluster
from speech_assets.orchestration.driver import open_instance
from speech_assets.project import PROJECT_VARIABLE, STATE_VARIABLE, Project

GPUS_VARIABLE = "CUDA_VISIBLE_DEVICES"


def serve(project: Project) -> None:
    """Works until it is told to end."""
    os.environ[PROJECT_VARIABLE] = str(project.folder)
    with open_instance(project) as instance:
        if not is_cluster(instance):
            raise SpeechAssetsError("dagster.yaml names no cluster to work for; docs/scaling.md shows how.")
        from celery import signals
        from dagster_celery.tasks import create_execute_job_task, create_resume_job_task

        launcher: Any = instance.run_launcher
        create_execute_job_task(launcher.celery)
        create_resume_job_task(launcher.celery)
        os.environ["DAGSTER_HOME"] = project.dagster_home

        task = contextlib.ExitStack()
        signals.task_prerun.connect(
            lambda task_id, **_: task.enter_context(launcher.beating(task_id)), weak=False
        )
        signals.task_postrun.connect(lambda **_: task.close(), weak=False)
        with seat(project.state_dir / "workers") as name:
            # The solo pool runs tasks in this process, whose own workers then keep their model loaded.
            options = ["--pool=solo", "--concurrency=1", "--without-gossip", "--without-mingle"]
            queue = f"--queues={launcher.default_queue}"
            launcher.celery.worker_main(["worker", f"--hostname={name}", queue, "--loglevel=INFO", *options])


@contextlib.contextmanager
def seat(folder: Path) -> Iterator[str]:
    """Takes this machine's first free GPU, or without GPUs its first free number, and gives a name for it.

    Each seat has its own locks and index, so that the workers of one machine do not wait for each other.
    """
    host = socket.gethostname()
    count = sum(device.startswith("cuda") for device in available_devices())
    visible = [name.strip() for name in os.environ.get(GPUS_VARIABLE, "").split(",") if name.strip()]
    gpus = (visible or [str(number) for number in range(count)])[:count]
    for place in gpus or map(str, itertools.count()):
        name = f"{'gpu' if gpus else 'cpu'}{place.replace('/', '-')}@{host}"
        try:
            held = FileLock(folder / f"{name}.lock").acquire(blocking=False)
        except Timeout:
            continue
        with held:
            os.environ[STATE_VARIABLE] = str(folder / name)
            if gpus:
                os.environ[GPUS_VARIABLE] = place
            yield name
        return
    raise SpeechAssetsError(f"Each of the {len(gpus)} GPUs of {host} has a worker already.")

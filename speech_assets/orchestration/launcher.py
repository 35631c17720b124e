"""Dagster's Celery run launcher, for the partitions' runs alone, and able to tell that a worker has died.

A partition's run goes whole to one worker, which keeps its model between runs. Scans and releases stay on
the head machine, where the locks are. `dagster.yaml` names this class, and needs the `cluster` extra for it.
"""

import contextlib
import signal
import threading
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import dagster as dg
import redis
from dagster._core.launcher import CheckRunHealthResult, LaunchRunContext, WorkerStatus
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG

from speech_assets.errors import SpeechAssetsError

PARTITION_TAG = "dagster/partition"
BEAT_S = 1.0
SILENCE_S = 30
"""A worker that has given no sign of life for this long is taken for dead."""
STOP_REQUEST_S = 3600


class ClusterLauncher(CeleryRunLauncher):
    def __init__(self, **settings: Any) -> None:
        if not str(settings.get("backend")).startswith(("redis://", "rediss://")):
            raise SpeechAssetsError("The run launcher in dagster.yaml needs a Redis URL as its `backend`.")
        super().__init__(**settings)
        warnings.filterwarnings("ignore", "Task name .* is already registered")  # Dagster's, at each launch

    @cached_property
    def _head(self) -> dg.DefaultRunLauncher:
        launcher = dg.DefaultRunLauncher()
        launcher.register_instance(self._instance)
        return launcher

    @property
    def _redis(self) -> redis.Redis:
        return self.celery.backend.client

    def launch_run(self, context: LaunchRunContext) -> None:
        if PARTITION_TAG in context.dagster_run.tags:
            super().launch_run(context)
        else:
            self._head.launch_run(context)

    def terminate(self, run_id: str) -> bool:
        """A busy worker hears none of Celery's commands, so the request is left where its heartbeat looks."""
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished:
            return False
        if PARTITION_TAG not in run.tags:
            return self._head.terminate(run_id)
        self._instance.report_run_canceled(run)
        if task := run.tags.get(DAGSTER_CELERY_TASK_ID_TAG):
            self._redis.set(_key("stop", task), 1, ex=STOP_REQUEST_S)
        return True

    def check_run_worker_health(self, run: dg.DagsterRun) -> CheckRunHealthResult:
        """Celery goes on calling a task started when its worker has been killed."""
        task = run.tags.get(DAGSTER_CELERY_TASK_ID_TAG)
        taken = task and self.celery.backend.get_state(task) != "PENDING"
        if task and taken and not self._redis.exists(_key("alive", task)):
            return CheckRunHealthResult(WorkerStatus.FAILED, f"Its worker has been silent for {SILENCE_S} s.")
        return CheckRunHealthResult(WorkerStatus.RUNNING)

    def join(self, timeout: int = 30) -> None:
        self._head.join(timeout)

    @contextlib.contextmanager
    def beating(self, task: str) -> Iterator[None]:
        """Gives signs of life while a worker's main thread runs a task, and passes on a request to stop."""
        ended, idle_handler, client = threading.Event(), signal.getsignal(signal.SIGINT), self._redis

        def show_life() -> None:
            client.set(_key("alive", task), 1, ex=SILENCE_S)

        def beat() -> None:
            while not ended.wait(BEAT_S):
                with contextlib.suppress(redis.RedisError):  # the next beat may get through
                    show_life()
                    # Until Dagster listens for the signal, Celery would take it for the worker's end.
                    if signal.getsignal(signal.SIGINT) != idle_handler and client.delete(_key("stop", task)):
                        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

        show_life()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


def _key(kind: str, task: str) -> str:
    return f"speech-assets:{kind}:{task}"

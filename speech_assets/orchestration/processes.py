"""Ends the record of runs whose process has died. Dagster would leave them started, and the queue full."""

import contextlib
import socket

import dagster as dg
import psutil

PROCESS_TAG = ".speech_assets/process"
"""The run, host, process id and start time. The dot hides it in the UI."""


def note_process(instance: dg.DagsterInstance, run_id: str) -> None:
    """Records that this process executes the run."""
    process = psutil.Process()
    instance.add_run_tags(run_id, {PROCESS_TAG: f"{_prefix(run_id)}{process.pid} {_started(process)}"})


def close_orphaned_runs(instance: dg.DagsterInstance) -> None:
    working = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    for run in instance.get_runs(dg.RunsFilter(statuses=working)):
        noted, prefix = run.tags.get(PROCESS_TAG, ""), _prefix(run.run_id)
        if noted.startswith(prefix) and not _alive(*noted.removeprefix(prefix).split()):
            again = instance.get_run_by_id(run.run_id)  # it may have ended well since it was listed
            if again and not again.is_finished:
                instance.report_run_failed(again, "The run's process has gone. Finished work is kept.")


def _prefix(run_id: str) -> str:
    """A re-execution inherits its parent's tags, so the tag says which run it speaks of."""
    return f"{run_id} {socket.gethostname()} "


def _started(process: psutil.Process) -> int:
    """In seconds since boot, which a correction of the clock does not change."""
    return round(process.create_time() - psutil.boot_time())


def _alive(pid: str, started: str) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid))
        return abs(_started(process) - int(started)) < 5 and process.status() != psutil.STATUS_ZOMBIE
    return False

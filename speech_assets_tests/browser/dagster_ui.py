"""The real webserver and daemon on a test's project, and the API that their UI uses."""

import contextlib
import os
import signal
import socket
import subprocess
import time

import httpx
import psutil

from speech_assets.orchestration.driver import open_instance
from speech_assets.project import Project

PATIENCE_S = 420


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return found


class DagsterUi:
    def __init__(self, port, instance):
        self.url, self.instance = f"http://127.0.0.1:{port}", instance

    def answers(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/server_info", trust_env=False).is_success

    def graphql(self, query, **variables):
        body = {"query": query, "variables": variables}
        return httpx.post(f"{self.url}/graphql", json=body, timeout=PATIENCE_S, trust_env=False).json()[
            "data"
        ]

    def runs(self, job=None):
        """Oldest first."""
        return [run for run in reversed(self.instance.get_runs()) if job in (None, run.job_name)]

    def ended(self, job, count=1):
        """The job's runs, once that many have ended and nothing else is under way."""

        def settled():
            return all(run.is_finished for run in self.runs()) and len(self.runs(job)) >= count

        wait_for(settled, f"run {count} of {job}")
        return self.runs(job)

    def clips_encoded(self):
        events = (entry for run in self.runs() for entry in self.instance.all_logs(run.run_id))
        shown = [event.asset_materialization.metadata for event in events if event.asset_materialization]
        return sum(each["clips encoded now"].value for each in shown if "clips encoded now" in each)


@contextlib.contextmanager
def serving(folder, command):
    """Runs a command that takes `--port`. On SIGTERM it must end, and leave no process behind."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = folder / "ui.log"
    with open_instance(Project(folder)) as instance, log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--port", str(port)],
            cwd=folder,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            ui = DagsterUi(port, instance)
            wait_for(lambda: ui.answers() or process.poll() is not None, "the webserver")
            assert process.poll() is None, log.read_text()
            yield ui
            process.terminate()
            process.wait(PATIENCE_S)
            wait_for(lambda: not _session(process.pid), "every process to end")
        finally:
            for pid in _session(process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()


def _session(leader):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.pid)
    return found

"""Processes and servers that tests start, all on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import psutil

S3_SECRET = "dummy-s3-secret"


def wait_for(condition, what, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def members(session):
    """The living processes of the session that a process leads, or led."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def end_session(session):
    for process in members(session):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@contextlib.contextmanager
def running(command, log, end=signal.SIGKILL, **options):
    """A process in a session of its own, of which nothing is left afterwards."""
    with log.open("ab") as output:
        options = {"stdout": output, "stderr": output, **options}
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    with process:
        try:
            yield process
        finally:
            process.send_signal(end)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            end_session(process.pid)


@contextlib.contextmanager
def serving(command, port, log, **options):
    with running(command, log, **options) as process:
        wait_for(lambda: process.poll() is not None or listens(port), f"{command[0]} to listen")
        assert process.poll() is None, log.read_text()
        yield process


def s3_environment(port):
    """With these, an S3 client talks to the port and looks nowhere else for credentials."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def s3_server(port, log):
    return serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port, log)

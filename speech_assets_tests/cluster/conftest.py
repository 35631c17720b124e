"""Real Redis, Postgres and S3 servers, set up as docs/scaling.md says."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from speech_assets.stages import workers
from speech_assets.store.files import location
from speech_assets_tests.servers import free_port, s3_environment, s3_server, serving, wait_for

PASSWORD = "dummy-password"


@pytest.fixture(scope="package")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("servers")


@pytest.fixture(scope="package")
def s3(logs):
    port = free_port()
    with pytest.MonkeyPatch.context() as patch, s3_server(port, logs / "s3.log"):
        for name, value in s3_environment(port).items():
            patch.setenv(name, value)
        workers.stop()  # those that are running have the old environment
        yield
        workers.stop()


@pytest.fixture
def bucket(s3):
    bucket = location(f"s3://{uuid.uuid4().hex}")
    bucket.fs.mkdir(bucket.path)
    return bucket


@pytest.fixture(scope="package")
def redis_url(logs):
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", PASSWORD]
    with serving(command, port, logs / "redis.log", cwd=logs):
        yield f"redis://:{PASSWORD}@127.0.0.1:{port}/0"


@pytest.fixture(scope="package")
def postgres_url(logs):
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs, port = Path(initdb).resolve().parent, free_port()
    # Postgres refuses to run as root, and another user cannot enter pytest's folders.
    with tempfile.TemporaryDirectory(prefix="speech-assets-postgres-") as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
            options["user"] = "postgres"
        Path(folder, "password").write_text(PASSWORD)
        Path(folder, "password").chmod(0o644)
        create = [
            "-D",
            "data",
            "-U",
            "speech",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run([initdb, *create, "--no-locale"], check=True, capture_output=True, **options)
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with serving(serve, port, logs / "postgres.log", end=signal.SIGINT, **options):
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_for(lambda: subprocess.call(ready) == 0, "Postgres")
            yield f"postgresql+psycopg2://speech:{PASSWORD}@127.0.0.1:{port}/postgres"

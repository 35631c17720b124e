"""A head and two workers, each with a project folder of its own, that share only Redis, Postgres and S3."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import dagster as dg
import psutil
import pytest

from speech_assets.orchestration.driver import open_instance
from speech_assets.orchestration.refresh import UNFINISHED
from speech_assets.project import Project
from speech_assets.store import files
from speech_assets_tests.cluster.conftest import PASSWORD
from speech_assets_tests.projects import Workbench, command, run_command
from speech_assets_tests.servers import S3_SECRET, members, running, wait_for

pytestmark = pytest.mark.cluster

GUIDE = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text()
[DAGSTER_YAML] = [block for block in GUIDE.split("```") if block.startswith("yaml\nstorage:")]


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, bucket, weights):
        super().__init__()
        self.folder, self.bucket = folder, bucket
        recipe = {"preset": "common_voice_encodec", "weights": weights, "trim": False}
        recipe |= {"workers": 1, "partition_size": 2}
        self.local = Workbench(folder / "local", **recipe)
        self.recipe = {**recipe, "source": {"kind": "librispeech", "path": bucket / "corpus"}}
        self.head = self.machine("head")

    def machine(self, name, **settings):
        bench = Workbench(self.folder / name, **{**self.recipe, **settings})
        bench.data_dir = str(self.bucket / "data")
        queue = f"  config:\n    default_queue: q{self.bucket.drive}\n    broker:"
        instance = DAGSTER_YAML.removeprefix("yaml").replace("  config:\n    broker:", queue)
        (bench.folder / "dagster.yaml").write_text(instance)
        return bench.set()

    def fill(self, count):
        self.local.corpus.fill(count)
        for path in self.local.corpus.folder.rglob("*.*"):
            files.copy(path, self.bucket / str(path.relative_to(self.local.folder)))

    def start(self, name, arguments, **options):
        return self.enter_context(running(arguments, self.folder / f"{name}.log", **options))

    def worker(self, name, **settings):
        process = self.start(name, command("-C", self.machine(name, **settings).folder, "worker"))
        wait_for(lambda: process.poll() is not None or " ready." in self.log(name), f"worker {name}")
        assert process.poll() is None, self.log(name)
        return process

    def build(self):
        return self.start("head", command("-C", self.head.folder, "build", "--json"), stdout=subprocess.PIPE)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def runs(self, *statuses):
        wanted = dg.RunsFilter(job_name="speech_partition", statuses=statuses or None)
        return [run for run in self.instance.get_runs(wanted) if run.run_id not in self.earlier]

    def run_on(self, worker):
        """The run that a worker is in the middle of."""
        for run in self.runs(dg.DagsterRunStatus.STARTED):
            if any(f"(pid: {worker.pid})" in e.user_message for e in self.instance.all_logs(run.run_id)):
                return run
        return None


@pytest.fixture
def cluster(tmp_path, bucket, encodec_weights, redis_url, postgres_url, monkeypatch):
    monkeypatch.setenv("SPEECH_ASSETS_REDIS", redis_url)
    monkeypatch.setenv("SPEECH_ASSETS_POSTGRES", postgres_url)
    with Cluster(tmp_path, bucket, encodec_weights) as cluster:
        cluster.instance = cluster.enter_context(open_instance(Project(cluster.head.folder)))
        cluster.earlier = set(cluster.instance.get_run_ids())
        yield cluster


def test_a_build_onto_s3_outlives_a_worker_and_gives_a_local_builds_bytes(cluster):
    cluster.fill(16)
    doomed, survivor = cluster.worker("doomed"), cluster.worker("survivor")
    build = cluster.build()

    lost = wait_for(lambda: cluster.run_on(doomed) or build.poll() is not None, "the worker to be busy")
    assert build.poll() is None, cluster.log("head")
    doomed.kill()
    helpers = set()
    wait_for(lambda: helpers.update(members(survivor.pid)) or build.poll() is not None, "the build", 600)

    assert build.returncode == 0, cluster.log("head")
    built = json.loads(build.stdout.read())["speech"]
    assert (built["release"], built["kept"]) == (cluster.local.build().id, 16)
    assert cluster.head.release_bytes() == cluster.local.release_bytes()
    assert 0 < built["encoded"] <= 16
    assert [run.run_id for run in cluster.runs(dg.DagsterRunStatus.FAILURE)] == [lost.run_id]
    assert not members(doomed.pid)

    def has_torch(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return any("libtorch" in mapped.path for mapped in process.memory_maps())

    assert len(cluster.runs(dg.DagsterRunStatus.SUCCESS)) > 3
    assert cluster.instance.get_materialized_partitions(dg.AssetKey(["speech", "encoded"]))
    [encoder] = filter(has_torch, helpers)
    assert encoder.create_time() < cluster.instance.get_run_stats(cluster.runs()[-2].run_id).end_time

    written = [cluster.log(name) for name in ("head", "doomed", "survivor")]
    for run in cluster.instance.get_runs():
        written += [str(run), *map(str, cluster.instance.all_logs(run.run_id))]
    written += [str(path.read_bytes()) for path in (cluster.bucket / "data").rglob("*") if path.is_file()]
    assert not [text for text in written if PASSWORD in text or S3_SECRET in text]


def test_ctrl_c_cancels_the_runs_and_a_worker_with_another_recipe_is_found_out(cluster):
    cluster.fill(6)
    worker = cluster.worker("other", min_duration_s=0.2)
    build = cluster.build()
    wait_for(lambda: cluster.run_on(worker), "the worker to be busy")
    os.killpg(build.pid, signal.SIGINT)
    assert build.wait(60) == 130, cluster.log("head")
    wait_for(lambda: not cluster.runs(*UNFINISHED), "the runs to end", 60)

    done = run_command("-C", cluster.head.folder, "build", timeout=300)
    assert (done.returncode, "needs the same recipe" in done.stderr) == (1, True), done.stderr
    assert worker.poll() is None


def test_the_daemon_runs_a_refresh_on_the_head_and_its_partitions_on_a_worker(cluster):
    cluster.fill(3)
    worker = cluster.worker("only")
    environment = {**os.environ, "DAGSTER_HOME": str(cluster.head.folder)}
    options = {"cwd": cluster.head.folder, "env": environment}
    cluster.start("daemon", [Path(sys.executable).with_name("dagster-daemon"), "run"], **options)
    launch = [
        sys.executable,
        "-m",
        "dagster",
        "job",
        "launch",
        "-w",
        "workspace.yaml",
        "-j",
        "speech_refresh",
    ]
    subprocess.run(launch, check=True, **options)

    def refresh():
        return cluster.instance.get_runs(dg.RunsFilter(job_name="speech_refresh"))[0]

    wait_for(lambda: refresh().is_finished, "the refresh", 600)
    assert refresh().is_success, cluster.log("daemon")
    assert cluster.head.store.latest() == cluster.local.build().id
    assert any(
        f"(pid: {worker.pid})" in e.user_message for e in cluster.instance.all_logs(cluster.runs()[0].run_id)
    )

"""`kill -9` at seeded moments, and Ctrl-C."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter

import dagster as dg
import pytest

from speech_assets.orchestration.driver import open_instance
from speech_assets.orchestration.refresh import UNFINISHED
from speech_assets.project import Project
from speech_assets.stages import partitioned, published, scan, selected, workers
from speech_assets_tests.faults.forks import forked
from speech_assets_tests.projects import assert_whole, command, run_command, run_in_process
from speech_assets_tests.servers import members, running, wait_for

pytestmark = pytest.mark.faults

KILLS = 20
STAGES = ("scan", "raw_audio", "encoded", "tokenized", "selected", "published")
FILE_EVENTS = ("open", "os.rename", "os.link", "os.remove", "os.symlink")


def build_until(folder, fatal_stage=None, fatal_step=0, delay_s=0):
    """Runs `build`, and kills it some time after a stage's given step. A step is a use of a stored file."""
    steps, stage, depth = Counter(), None, 0

    def note_stage(module, function, name):
        original = getattr(module, function)

        def noted(*arguments):
            nonlocal stage, depth
            stage, depth = stage if depth else name(*arguments), depth + 1
            try:
                return original(*arguments)
            finally:
                depth -= 1

        setattr(module, function, noted)

    def on_event(event, arguments):
        if depth and event in FILE_EVENTS and str(arguments[0]).startswith(str(folder / "data")):
            steps[stage] += 1
            if (stage, steps[stage]) == (fatal_stage, fatal_step):
                kill = threading.Timer(delay_s, os.kill, (os.getpid(), signal.SIGKILL))
                kill.start() if delay_s else kill.run()

    note_stage(scan, "list_corpus", lambda *_: "scan")
    note_stage(partitioned, "materialize", lambda _, stages, __: stages[-1].name)
    note_stage(selected, "select", lambda *_: "selected")
    note_stage(published, "publish", lambda *_: "published")
    sys.addaudithook(on_event)
    status, _, complaint = run_in_process("-C", folder, "build")
    workers.stop()
    assert status == 0, complaint
    (folder / "steps.json").write_text(json.dumps(steps))


def run(bench, *moment):
    """Whether the build was killed."""
    with forked(build_until, bench.folder, *moment) as process:
        wait_for(lambda: process.exitcode is not None, "the build", 300)
        wait_for(lambda: not members(process.pid), "the workers to end with their parent", 60)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def test_twenty_kills_leave_a_whole_release_each_and_the_same_bytes_in_the_end(make_bench):
    bench, rng, added = make_bench(partition_size=6), random.Random(8), iter(range(1000))

    def add_work():
        bench.corpus.add(f"{rng.randrange(10, 13)}-8-{next(added):04}", seconds=rng.uniform(0.3, 1))

    bench.corpus.fill(8)
    run(bench)
    add_work()
    run(bench)
    steps = json.loads((bench.folder / "steps.json").read_text())

    stages = [*STAGES * 3, "encoded", "published"]
    rng.shuffle(stages)
    kills = 0
    for stage in stages:
        # A stage's steps vary with what the last kill left, so a moment may not come. Then another is drawn.
        for _ in range(5):
            add_work()
            moment = stage, rng.randint(1, steps[stage]), rng.choice([0, rng.uniform(0, 0.05)])
            killed = run(bench, *moment)
            assert assert_whole(bench.store), moment
            if killed:
                kills += 1
                break
    assert kills == KILLS

    assert not run(bench)
    calm = make_bench("calm", partition_size=6)
    shutil.copytree(bench.corpus.folder, calm.corpus.folder)
    assert calm.build().id == assert_whole(bench.store)
    assert calm.release_bytes() == bench.release_bytes()
    with open_instance(Project(bench.folder)) as instance:
        assert not instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))


def test_ctrl_c_stops_a_busy_build_and_its_workers_and_keeps_what_was_encoded(make_plain_bench, tmp_path):
    bench = make_plain_bench(workers=2, max_duration_s=600, max_tokens=400_000).set(weights="untrained")
    bench.corpus.add("1-1-0000")
    for n in range(1, 9):
        bench.corpus.add(f"1-1-{n:04}", subset="train-other-500", seconds=400)
    bench.set(partition_size=1)

    def encodings():
        return list(bench.folder.glob("data/cache/*/encodings-*/*.zip"))

    with running(command("-C", bench.folder, "build"), tmp_path / "log") as build:
        wait_for(lambda: encodings() or build.poll() is not None, "the first encoding")
        wait_for(lambda: len(list(bench.folder.glob("data/*/work/receipts/raw_audio-*"))) > 1, "the next")
        assert len(members(build.pid)) > 2
        os.killpg(build.pid, signal.SIGINT)
        assert build.wait(20) == 130
        wait_for(lambda: not members(build.pid), "the workers to end", 10)
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert bench.store.latest() is None

    shutil.rmtree(bench.corpus.folder / "train-other-500")
    done = run_command("-C", bench.folder, "build", "--json", stdin=subprocess.DEVNULL)
    assert json.loads(done.stdout)["speech"]["encoded"] == 0
    assert "Exception ignored" not in done.stderr

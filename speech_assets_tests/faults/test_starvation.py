"""A full disk, too little memory and a dead worker fail in a sentence, and lose nothing."""

import errno
import itertools
import os
import resource

import psutil
import pytest

from speech_assets.errors import EXPLAINED, SpeechAssetsError, explain, explaining
from speech_assets.stages import workers
from speech_assets.stages.build import build
from speech_assets.store import files
from speech_assets_tests.projects import assert_whole, run_command

pytestmark = pytest.mark.faults


def own_process(item, device):
    return os.getpid()


def the_worker(dataset):
    [(_, pid)] = dataset.workers.on_cpu(own_process, [None])
    return psutil.Process(pid)


def test_a_disk_that_fills_at_any_write_is_named_and_costs_no_sample(make_plain_bench, monkeypatch):
    bench, failures = make_plain_bench(), 0
    bench.corpus.fill(2)
    bench.build()

    def filling(drafted, target, commit=files.commit, **options):
        if next(writes) >= last:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        commit(drafted, target, **options)

    for last in itertools.count():
        bench.corpus.add(f"20-1-{last:04}", seconds=0.3)
        writes, finished = itertools.count(), False
        with monkeypatch.context() as patch:
            patch.setattr(files, "commit", filling)
            try:
                finished = bench.build()
            except OSError as error:
                assert "No space left on device" in explain(error)
                failures += 1
        assert_whole(bench.store)
        assert not list(bench.folder.rglob(f"{files.UNFINISHED}*"))
        assert (bench.build().dropped, bench.encoded <= 1) == ({}, True)
        if finished:
            break
    assert failures > 15


@pytest.mark.parametrize("room_bytes", [2_000, 150_000])
def test_the_command_fails_in_a_sentence_when_the_system_refuses_its_writes(make_plain_bench, room_bytes):
    """Dagster's database is refused as it opens or as it grows."""
    bench = make_plain_bench()
    bench.corpus.fill(1)
    first = bench.build()
    assert bench.cli("build")[0] == 0
    bench.corpus.add("20-1-0000")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, room_bytes))

    done = run_command("-C", bench.folder, "build", preexec_fn=limit, timeout=300)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: speech: "), done.stderr
    assert "Traceback" not in done.stderr
    assert assert_whole(bench.store) == first.id
    assert bench.cli("build")[0] == 0
    assert (assert_whole(bench.store) != first.id, bench.reasons()) == (True, {})


def test_a_worker_that_is_killed_fails_the_run_and_its_finished_clips_are_kept(make_bench):
    bench = make_bench()
    for n in range(6):
        bench.corpus.add(f"1-1-{n:04}", seconds=8)
    dataset = bench.dataset()
    worker = the_worker(dataset)
    dataset.progress.listener = lambda activity: (
        dataset.progress.clips and worker.is_running() and worker.kill()
    )
    with pytest.raises(SpeechAssetsError, match="A worker process died"):
        build(dataset)
    assert (bench.build().kept, bench.encoded) == (6, 6 - dataset.progress.clips)
    assert 0 < bench.encoded < 6


@pytest.mark.parametrize("activity", ["reading audio", "encoding"])
def test_a_worker_without_memory_fails_the_run_and_drops_nothing(make_plain_bench, activity):
    bench = make_plain_bench(max_duration_s=600, max_tokens=400_000)
    bench.corpus.fill(1)
    workers.stop()
    bench.build()
    bench.corpus.add("20-1-0000", seconds=590)
    dataset = bench.dataset()
    worker = the_worker(dataset)

    def starve(now):
        if now == activity:
            worker.rlimit(psutil.RLIMIT_AS, (worker.memory_info().vms + (4 << 20), psutil.RLIM_INFINITY))

    dataset.progress.listener = starve
    with pytest.raises(EXPLAINED) as failure, explaining():
        build(dataset)
    assert "memory" in explain(failure.value)
    workers.stop()
    assert (bench.build().kept, bench.reasons()) == (2, {})

"""Damaged files, other processes, a corpus that changes, and a checkpoint that is a program."""

import json
import os
import random
import shutil
import subprocess

import pytest
import torch

from speech_assets.errors import SpeechAssetsError
from speech_assets.stages import partitioned, scan
from speech_assets.stages.layouts import Splits
from speech_assets_tests.projects import assert_whole, command
from speech_assets_tests.servers import running, wait_for

pytestmark = pytest.mark.faults

STORED = {
    "cache": "data/cache/*/*/*",
    "work": "data/speech/work/objects/*",
    "receipts": "data/speech/work/receipts/*",
    "index": ".speech_assets/index.sqlite",
    "release": "data/speech/releases/*/**/*.*",
    "ledger": "data/speech/lineage/*/*.parquet",
    "provenance": "data/speech/lineage/*/*.json",
}


def flip(content, rng):
    damaged = bytearray(content)
    for _ in range(1 + len(content) // 500):
        damaged[rng.randrange(len(content))] ^= 0x55
    return bytes(damaged)


DAMAGE = {
    "flipped": flip,
    "cut": lambda content, rng: content[: rng.randrange(len(content))],
    "zeroed": lambda content, rng: bytes(len(content)),
}


@pytest.mark.parametrize(
    ("what", "how"), [*((what, "flipped") for what in STORED), *(("all", how) for how in DAMAGE)]
)
def test_damaged_files_are_made_again_and_the_bytes_are_the_same(make_plain_bench, what, how):
    bench, rng = make_plain_bench(partition_size=3), random.Random(what + how)
    ids = bench.corpus.fill(5)
    bench.build()
    expected = bench.release_bytes()

    def damage():
        patterns = STORED.values() if what == "all" else [STORED[what]]
        paths = sorted(path for pattern in patterns for path in bench.folder.glob(pattern))
        assert paths
        for path in paths:
            path.write_bytes(DAMAGE[how](path.read_bytes() or b"\0", rng))

    damage()
    bench.build()
    assert assert_whole(bench.store)
    assert bench.release_bytes() == expected

    damage()  # and now there is work that has to read them
    bench.corpus.set_text(ids[0], "OTHER WORDS")
    bench.build()
    assert assert_whole(bench.store)
    if what not in ("cache", "all"):
        assert bench.encoded == 0
    calm = make_plain_bench(folder="calm", partition_size=3)
    shutil.copytree(bench.corpus.folder, calm.corpus.folder)
    calm.build()
    assert bench.release_bytes() == calm.release_bytes()


def test_two_builds_at_once_beside_gc_encode_each_clip_once(make_plain_bench, tmp_path):
    bench = make_plain_bench(partition_size=3)
    bench.corpus.fill(2)
    bench.build()
    bench.corpus.fill(9)
    arguments, log = command("-C", bench.folder, "build", "--json"), tmp_path / "log"
    with (
        running(arguments, log, stdout=subprocess.PIPE) as first,
        running(arguments, log, stdout=subprocess.PIPE) as second,
    ):

        def collect():
            status, _, complaint = bench.cli("gc", "--yes")
            assert status == 0, complaint
            return None not in (first.poll(), second.poll())

        wait_for(collect, "both builds", 300)
        assert (first.returncode, second.returncode) == (0, 0), log.read_text()
        built = [json.loads(process.stdout.read())["speech"] for process in (first, second)]
    assert {summary["release"] for summary in built} == {assert_whole(bench.store)}
    assert sorted(summary["encoded"] for summary in built) == [0, 7]


def test_a_corpus_that_is_away_for_a_moment_is_not_remembered_as_missing(make_plain_bench):
    bench = make_plain_bench()
    bench.corpus.fill(2)
    dataset = bench.dataset()
    [partition] = scan.scan(dataset).partitions
    away = bench.corpus.folder.rename(bench.folder / "away")  # which leaves its files' stamps as they are
    with pytest.raises(SpeechAssetsError, match="changed during the build"):
        partitioned.materialize(dataset, Splits.stages, partition)
    away.rename(bench.corpus.folder)
    assert (bench.build().kept, bench.reasons()) == (2, {})


@pytest.mark.parametrize("finished", [0, 1])
def test_a_file_that_changes_during_a_run_is_stored_under_neither_hash(make_plain_bench, finished):
    bench, calm = make_plain_bench(), make_plain_bench(folder="calm")
    bench.corpus.add("1-1-0000", seed=1)
    dataset = bench.dataset()
    [partition] = scan.scan(dataset).partitions
    if finished:
        partitioned.materialize(dataset, Splits.stages[:finished], partition)
    bench.corpus.add("1-1-0000", seed=2)
    with pytest.raises(SpeechAssetsError, match="changed during the build"):
        partitioned.materialize(dataset, Splits.stages, partition)
    for seed in (1, 2):
        bench.corpus.add("1-1-0000", seed=seed)
        calm.corpus.add("1-1-0000", seed=seed)
        assert (bench.build().id, bench.encoded) == (calm.build().id, 1)


class Program:
    def __init__(self, trace):
        self.trace = str(trace)

    def __reduce__(self):
        return os.mkdir, (self.trace,)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("preset", ["dac_3cb", "common_voice_encodec"])
def test_a_checkpoint_that_would_run_code_is_refused(make_bench, tmp_path, preset, zipped):
    content = {"state_dict": {"weight": torch.zeros(1)}, "metadata": Program(tmp_path / "ran")}
    torch.save(content, tmp_path / "weights.pth", _use_new_zipfile_serialization=zipped)
    bench = make_bench(preset=preset, weights=tmp_path / "weights.pth")
    bench.corpus.fill(1)
    with pytest.raises(SpeechAssetsError, match="could run code"):
        bench.build()
    assert not (tmp_path / "ran").exists()

"""The promises of a build, on the real stages."""

import os
import shutil

import pytest

from speech_assets.errors import SpeechAssetsError
from speech_assets.stages import partitioned, scan, selected
from speech_assets.stages.layouts import Splits


def test_every_bad_input_is_a_drop_with_its_own_reason(bench):
    corpus = bench.corpus
    kept = corpus.fill(3)
    corpus.add("20-1-0000").unlink()
    corpus.add("20-1-0001").write_bytes(b"")
    whole = corpus.add("20-1-0002", seconds=2)
    whole.write_bytes(whole.read_bytes()[:20_000])
    corpus.add("20-1-0003").write_text("<html>not found</html>" * 20)
    corpus.add("20-1-0004")
    corpus.set_text("20-1-0004", None)
    corpus.add("20-1-0005", text="")
    corpus.add("20-1-0006", seconds=0.02)
    corpus.add(kept[0], subset="train-other-500", seed=99)

    manifest = bench.build()

    assert bench.reasons() == {
        "20-1-0000": "missing_audio",
        "20-1-0001": "empty_audio",
        "20-1-0002": "truncated_audio",
        "20-1-0003": "unreadable_audio",
        "20-1-0004": "missing_text",
        "20-1-0005": "empty_text",
        "20-1-0006": "too_short",
    }
    assert (manifest.inputs, manifest.kept, manifest.dropped["repeated_id"]) == (11, 3, 1)
    assert bench.ledger()["20-1-0005"]["origin"].endswith("20-1.trans.txt:5")


def test_a_row_at_the_cap_is_kept_and_one_over_it_never_meets_the_model(bench):
    bench.corpus.add("1-1-0000", seconds=0.5)
    bench.corpus.add("1-1-0001", seconds=1.0)
    bench.build()
    n_tokens = bench.ledger()["1-1-0001"]["n_tokens"]
    assert bench.set(max_tokens=n_tokens).build().kept == 2

    shutil.rmtree(bench.folder / "data")
    bench.set(max_tokens=n_tokens - 1).build()

    row = bench.ledger()["1-1-0001"]
    assert (row["reason"], row["value"], row["limit"]) == ("too_many_tokens", n_tokens, n_tokens - 1)
    assert bench.encoded == 1


def test_nothing_is_encoded_twice(bench):
    ids = bench.corpus.fill(6)
    bench.corpus.add("30-1-0000", seconds=1.5)
    first = bench.set(partition_size=3).build()
    assert bench.encoded == 7

    assert (bench.build().id, bench.encoded) == (first.id, 0)
    os.utime(bench.corpus.audio(ids[0]))
    assert (bench.build().id, bench.encoded) == (first.id, 0)
    bench.corpus.folder.rename(bench.folder / "moved")
    assert (bench.set(source={"kind": "librispeech", "path": "moved"}).build().id, bench.encoded) == (
        first.id,
        0,
    )
    assert "moved" in bench.ledger()[ids[0]]["origin"]
    assert len(bench.store.history()) == 1

    bench.corpus.folder = bench.folder / "moved"
    bench.corpus.set_text(ids[1], "OTHER WORDS")
    assert bench.build().id != first.id
    assert bench.encoded == 0
    assert (bench.set(max_tokens=300).build().kept, bench.encoded) == (6, 0)
    assert (bench.set(max_tokens=4096, partition_size=100).build().kept, bench.encoded) == (7, 0)


def test_audio_replaced_behind_the_same_size_and_mtime_is_noticed(bench):
    path = bench.corpus.add("1-1-0000")
    other = bench.corpus.add("1-1-0001", seed=5).read_bytes()
    bench.corpus.remove("1-1-0001")
    size = max(len(other), path.stat().st_size)
    path.write_bytes(path.read_bytes().ljust(size, b"\0"))
    before, status = bench.build(), path.stat()
    path.write_bytes(other.ljust(size, b"\0"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert bench.build().id != before.id


def test_the_bytes_depend_on_no_folder_worker_count_or_earlier_run(make_bench):
    fresh, weathered = make_bench("a", partition_size=3), make_bench("b[1] it's", partition_size=3, workers=2)
    fresh.corpus.fill(8)
    weathered.corpus.fill(5)
    weathered.corpus.add("99-1-0000")
    weathered.build()
    weathered.corpus.remove("99-1-0000")
    weathered.corpus.fill(8)
    weathered.build()
    fresh.build()
    assert fresh.release_bytes() == weathered.release_bytes()
    assert not any(str(fresh.folder.parent).encode() in content for content in fresh.release_bytes().values())


def test_a_line_added_at_the_top_runs_one_partition_and_links_the_other_shards(bench):
    for n in range(1, 16):
        bench.corpus.add(f"1-1-{n:04}", seconds=0.2)
    bench.set(partition_size=3).build()
    before = {path.name: path.stat().st_ino for path in (bench.release / "data").iterdir()}
    bench.corpus.add("1-1-0000")
    dataset = bench.dataset()
    assert len(selected.pending(dataset, scan.scan(dataset))) == 1
    bench.build()
    after = {path.name: path.stat().st_ino for path in (bench.release / "data").iterdir()}
    assert len(before) > 2
    assert len(after.items() - before.items()) == 1
    assert bench.ledger()["1-1-0015"]["origin"].endswith(":16")


def test_audio_that_changes_between_stages_fails_the_run_and_is_not_a_drop(bench):
    bench.corpus.add("1-1-0000")
    dataset = bench.dataset()
    [partition] = scan.scan(dataset).partitions
    partitioned.materialize(dataset, Splits.stages[:1], partition)
    bench.corpus.add("1-1-0000", seed=77)
    with pytest.raises(SpeechAssetsError, match=r"1-1-0000\.flac changed during the build"):
        partitioned.materialize(dataset, Splits.stages, partition)
    assert (bench.build().kept, bench.encoded) == (1, 1)


def test_the_fault_gate_needs_both_ten_faults_and_five_percent(bench):
    bench.corpus.fill(3)
    for n in range(9):
        bench.corpus.set_text(f"40-1-{n:04}", "NO AUDIO")
    first = bench.build()
    bench.corpus.set_text("40-1-0009", "NO AUDIO")
    with pytest.raises(SpeechAssetsError, match=r"10 of 13 inputs were lost to faults \(10 missing_audio\)"):
        bench.build()
    assert bench.store.latest() == first.id
    assert bench.store.attempt.exists()
    assert bench.set(gates={"max_fault_share": 1}).build().dropped == {"missing_audio": 10}
    assert not bench.store.attempt.exists()


def test_a_corpus_that_shrank_by_over_a_fifth_is_not_published(bench):
    ids = bench.corpus.fill(5)
    bench.build()
    bench.corpus.remove(ids[0])
    assert bench.build().inputs == 4
    bench.corpus.remove(ids[1])
    with pytest.raises(SpeechAssetsError, match=r"3 inputs where release \w+ had 4"):
        bench.build()
    assert bench.set(gates={"max_shrink_share": 1}).build().inputs == 3


def test_a_build_that_keeps_nothing_publishes_nothing(bench):
    bench.corpus.fill(2)
    with pytest.raises(SpeechAssetsError, match=r"all 2 inputs were dropped \(2 too_many_tokens\)"):
        bench.set(max_tokens=10).build()
    assert bench.store.latest() is None

import json
import shutil
import tarfile

import pytest

from speech_assets import estimating
from speech_assets.stages import room


def estimate(bench):
    status, out, err = bench.cli("estimate", "speech", "--json")
    assert status == 0, err
    return json.loads(out)


def test_it_foresees_the_build_of_librispeech_and_of_another_cap(make_bench, shared_data, monkeypatch):
    monkeypatch.setattr(estimating, "TIMED_S", 0.01)
    bench = make_bench(source={"kind": "librispeech", "path": shared_data / "librispeech"}, max_tokens=1024)
    found = estimate(bench)
    assert bench.store.latest() is None
    manifest = bench.build()
    assert (found["inputs"], found["kept"], found["dropped"]) == (107, manifest.kept, manifest.dropped)
    assert found["kept_hours"] == pytest.approx(manifest.kept_hours)
    assert bench.encoded == manifest.kept - 1  # the clip that was timed
    [wider] = [
        one for one in found["alternatives"] if one["settings"] == {"codebooks": 3, "max_tokens": 4096}
    ]
    assert wider["kept"] == 98
    [shard_bytes] = [sum(shard.size for shard in manifest.shards.values())]
    assert 2 * shard_bytes < found["disk_bytes"] < 8 * shard_bytes

    status, out, _ = bench.cli("estimate", "speech")
    assert status == 0
    assert "with nothing to encode" in out
    assert "another max_tokens: codebooks 512 1024 2048 4096" in " ".join(out.split())


@pytest.mark.parametrize("kind", ["manifest", "webdataset"])
def test_a_sample_stands_for_the_whole_corpus(bench, monkeypatch, kind):
    monkeypatch.setattr(estimating, "SURVEYED", 100)
    monkeypatch.setattr(estimating, "TIMED_S", 0.01)
    clips = [bench.corpus.add("1-1-0001", seconds=0.2), bench.corpus.add("1-1-0002", seconds=1)]
    (text := bench.folder / "words").write_text("words")
    lengths = [clips[number >= 300] for number in range(400)]  # the long ones come last
    (bench.folder / "list.csv").write_text(
        "id,audio,text\n" + "".join(f"c{n},{p},a\n" for n, p in enumerate(lengths))
    )
    for shard in range(4):
        with tarfile.open(bench.folder / f"corpus/{shard}.tar", "w", dereference=True) as tar:
            for number in range(100 * shard, 100 * shard + 100):
                tar.add(lengths[number], f"c{number}.flac")
                tar.add(text, f"c{number}.txt")
    path = "list.csv" if kind == "manifest" else "corpus"
    found = estimate(bench.set(source={"kind": kind, "path": path}, max_duration_s=0.5))
    assert (found["inputs"], found["sampled"]) == (400, 100)
    assert found["dropped"]["too_long"] == pytest.approx(100, abs=35)
    assert "Duplicates are not counted" in found["notes"][0]


def test_a_build_that_clearly_cannot_fit_is_refused_before_anything_is_encoded(bench, monkeypatch):
    bench.corpus.fill(5)
    usage = shutil.disk_usage(bench.folder)
    monkeypatch.setattr(room.shutil, "disk_usage", lambda path: usage._replace(free=2000))
    status, _, err = bench.cli("build")
    assert status == 1
    assert "has 2.0 kB free" in err
    monkeypatch.setattr(room.shutil, "disk_usage", lambda path: usage._replace(free=500_000))
    assert json.loads(bench.cli("build", "--json")[1])["speech"]["encoded"] == 5

    monkeypatch.setattr(room.shutil, "disk_usage", lambda path: usage._replace(free=2000))
    (bench.folder / "out.txt").write_text("10-7-0000")
    assert json.loads(bench.set(exclude="out.txt").cli("build", "--json")[1])["speech"]["kept"] == 4

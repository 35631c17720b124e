import json
import zipfile

import pyarrow.parquet as pq
import pytest
import yaml

from speech_assets.errors import SpeechAssetsError
from speech_assets.project import Project
from speech_assets.stages import published
from speech_assets.stages.scan import scan


def gc(bench, *options):
    status, out, err = bench.cli("gc", "--json", *options)
    assert status == 0, err
    return json.loads(out)


def everything(bench):
    return {path: path.read_bytes() for path in (bench.folder / "data").rglob("*") if path.is_file()}


def cached_keys(bench):
    return {
        key for pack in bench.folder.glob("data/cache/*/*/*.zip") for key in zipfile.ZipFile(pack).namelist()
    }


def releases(bench):
    return {path.name for path in (bench.store.folder / "releases").iterdir()}


def test_it_says_what_would_go_and_removes_only_when_told(bench):
    ids = bench.corpus.fill(4)
    old = bench.set(gates={"max_shrink_share": 1}).build().id
    bench.corpus.remove(ids[0])
    latest, before = bench.build().id, everything(bench)
    status, out, _ = bench.cli("gc")
    assert status == 0
    assert f"release {old} of speech and its lineage (old)" in out
    assert "2 cache entries" in out  # its measurement and its encoding
    assert everything(bench) == before

    release = bench.release_bytes()
    assert gc(bench, "--yes", "--keep", "2")["releases"] == {}
    assert gc(bench, "--yes")["releases"] == {"speech": {old: "old"}}
    assert releases(bench) == {latest} == {entry.release for entry in bench.store.history()}
    assert bench.release_bytes() == release
    assert "nothing to remove" in bench.cli("gc")[1]
    dataset = bench.dataset()
    assert published.current(dataset, scan(dataset)).manifest.id == latest
    bench.set(max_tokens=999).build()
    assert bench.encoded == 0


def test_an_opt_out_is_purged_from_every_file_whatever_is_kept(bench):
    bench.corpus.fill(4)
    bench.corpus.add("99-1-0001", "MY PRIVATE WORDS")
    old = bench.build().id
    clip = bench.ledger()["99-1-0001"]["audio_hash"]
    (bench.folder / "out.txt").write_text("99\n")
    bench.set(exclude="out.txt")
    assert any("build it again" in note for note in gc(bench, "--yes")["notes"])
    assert releases(bench) == {old}

    bench.build()
    (reports := Project(bench.folder).reports("speech")).mkdir(parents=True)
    (reports / f"{old}.html").write_text("MY PRIVATE WORDS")
    done = gc(bench, "--yes", "--keep", "9")
    assert done["releases"] == {"speech": {old: "holds samples that opted out"}}
    assert done["opted_out_entries"] == 2
    assert len(cached_keys(bench)) == 8
    assert not list(reports.iterdir())
    assert not any(clip.encode() in content for content in everything(bench).values())
    assert "PRIVATE" not in bench.cli("why", "speech", "99-1-0001")[1]
    assert not any("PRIVATE" in str(table) for table in _tables(bench))


def _tables(bench):
    found = [
        pq.read_table(path).to_pylist()
        for path, content in everything(bench).items()
        if content[:4] == b"PAR1"
    ]
    assert len(found) > 5
    return found


def test_the_cache_of_an_unfinished_build_stays(bench):
    for name in bench.corpus.fill(12)[:10]:
        bench.corpus.audio(name).write_bytes(b"no audio")
    with pytest.raises(SpeechAssetsError, match="fault"):
        bench.build()
    assert "not up to date" in gc(bench, "--yes")["notes"][0]
    assert bench.set(gates={"max_fault_share": 1}).build().kept == 2
    assert bench.encoded == 0


def test_another_dataset_keeps_its_cache_even_when_it_leaves_the_recipe(bench):
    bench.corpus.fill(2)
    bench.build()
    bench.name = "other"
    bench.set(codebooks=2).build()
    keys = cached_keys(bench)
    assert gc(bench, "--yes")["cache_entries"] == 0
    assert cached_keys(bench) == keys


def test_a_release_that_the_recipe_reads_from_stays(bench):
    ids = bench.corpus.fill(2)
    old = bench.build().id
    bench.corpus.set_text(ids[0], "OTHER WORDS")
    bench.build()
    reader = {
        "preset": "dac_3cb",
        "source": {"kind": "huggingface", "path": f"data/speech/releases/{old}/data"},
    }
    (bench.folder / "speech_assets.yaml").write_text(
        yaml.dump({"datasets": {"speech": bench.recipe, "b": reader}})
    )
    assert "reads from it" in gc(bench, "--yes")["notes"][0]
    assert old in releases(bench)


def test_a_trial_never_becomes_the_latest_and_its_codes_are_reused(bench):
    bench.corpus.fill(5)
    status, out, err = bench.cli("build", "--limit", "2", "--json")
    trial = json.loads(out)["speech"]
    assert (status, trial["inputs"], trial["encoded"], trial["trial"]) == (0, 2, 2, True), err
    assert bench.store.latest() is None
    assert not (bench.store.folder / "latest").exists()
    assert "This is a trial" in (bench.store.release_path(trial["release"]) / "README.md").read_text()
    assert json.loads(bench.cli("why", "speech", "10-7-0000", "--release", "trial", "--json")[1])["row"] == 0

    latest = bench.build().id
    assert bench.encoded == 3
    assert bench.cli("build", "--limit", "1")[0] == bench.cli("build", "--limit", "9")[0] == 0
    assert bench.store.latest() == latest
    assert set(gc(bench, "--yes")["releases"]["speech"].values()) == {"a trial"}
    assert releases(bench) == {latest}

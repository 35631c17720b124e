"""Builds from tars of latents."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import speech_assets
from speech_assets.errors import SpeechAssetsError
from speech_assets.stages import scan as scanning
from speech_assets.stages import selected, shards
from speech_assets.stages.buckets.layout import Buckets
from speech_assets.stages.published import publish
from speech_assets.stages.scan import scan
from speech_assets.stages.workers import Workers
from speech_assets_tests.latents import keys_by_bucket, latent, npy, read_buckets, sample, scores, write_tar

ANGER = "emotions/Anger"


def add(bench, samples, name="a.tar"):
    return write_tar(bench.folder / "tars" / name, samples)


def angry(bench, folder=ANGER):
    return {one["__key__"]: one for one in read_buckets(bench.release)[folder]}


def test_a_sample_comes_out_as_it_went_in_and_no_latent_is_kept_elsewhere(tar_bench):
    samples = [sample(f"s{n}") for n in range(4)]
    add(tar_bench, samples)
    manifest = tar_bench.build()
    assert (manifest.models, manifest.rehearsal) == ({"codec": "pre-encoded"}, False)
    assert set(manifest.shards) == {f"{ANGER}/000000.tar", "attributes/Age/bucket_1_0.9_to_1.7/000000.tar"}
    for key, members in samples:
        found = angry(tar_bench)[key]
        assert (npy(found["npy"]), npy(found["ref.npy"])) == (members["npy"], members["ref.npy"])
        assert list(found["json"].items()) == list(json.loads(members["json"]).items())
    written = {shard.sha256 for shard in manifest.shards.values()}
    others = [
        path for path in tar_bench.store.work.folder.rglob("*") if path.is_file() and path.name not in written
    ]
    assert others and not any(latent("s0")[0].tobytes()[:16] in path.read_bytes() for path in others)
    assert not (tar_bench.folder / "data" / "cache").exists()


def test_a_build_imports_no_torch(tar_bench):
    add(tar_bench, [sample("a")])
    build = "speech_assets.build('speech', project=sys.argv[1])"
    script = f"import sys, speech_assets; {build}; print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, tar_bench.folder], capture_output=True, text=True)
    assert done.stdout.strip() == "False", done.stderr
    assert list(angry(tar_bench)) == ["a"]


def test_every_form_of_latent_becomes_float32_npy(tar_bench):
    half, unsaid = latent("x").astype(np.float16), {"latent_frames": None, "target_duration": 0.08}
    whole = half.astype(np.float32)
    add(
        tar_bench,
        [
            sample("half", {"npy": npy(half)}),
            sample("bare", {"npy": whole.tobytes()}),
            sample("bare_half", {"npy": half.tobytes()}),
            sample("bare_unsaid", {"npy": whole.tobytes()}, **unsaid),
            sample("bare_half_unsaid", {"npy": half.tobytes()}, **unsaid),
            sample("unsaid", {"npy": npy(whole)}, latent_frames=None, target_duration=None),
            sample("fortran", {"npy": npy(np.asfortranarray(whole.astype(">f4")))}),
            sample("sibling", {"npy": None, "target.npy": npy(whole)}),
        ],
    )
    assert tar_bench.build().kept == 8
    assert {npy(one["npy"]) for one in angry(tar_bench).values()} == {npy(whole)}
    assert angry(tar_bench)["unsaid"]["json"]["target_duration"] == 0.08


def test_each_bad_sample_is_a_drop_with_its_reason(tar_bench):
    bad = {
        "missing_member": [sample("no_npy", {"npy": None}), sample("no_json", {"json": None})],
        "bad_row": [
            sample("broken", {"json": b'{"text": '}),
            sample("list", {"json": b"[1]"}),
            sample("worded", annotation_scores=scores(Age="old")),
            sample("negative", target_duration=-1),
        ],
        "bad_latent": [
            sample("narrow", {"npy": npy(np.ones((4, 64), np.float32))}),
            sample("flat", {"npy": npy(np.ones(256, np.float32))}),
            sample("integers", {"npy": npy(np.ones((2, 128), np.int32))}),
            sample("pickled", {"npy": npy(np.full((2, 128), 0.5, object))}),
            sample("cut", {"npy": npy(latent("cut"))[:-4]}),
            sample("empty", {"npy": b""}),
            sample("header", {"npy": b"\x93NUMPY" + bytes(2000)}),
            sample("longer", {"npy": npy(latent("longer", 5))}),
            sample("dim", latent_dim=64),
        ],
        "non_finite": [
            sample("nan", {"npy": npy(latent("nan") * np.nan)}),
            sample("ref_inf", {"ref.npy": npy(latent("inf", 3) * np.inf)}),
        ],
        "missing_scores": [sample("unscored", annotation_scores=None)],
        "empty_text": [sample("wordless", text=" ")],
        "too_long": [sample("long", target_duration=601)],
        "no_reference": [sample("lonely", own_reference=False, speaker="bob")],
    }
    add(tar_bench, [sample("good"), *(one for group in bad.values() for one in group)])
    with pytest.raises(SpeechAssetsError, match="fault_gate"):
        tar_bench.build()
    tar_bench.set(gates={"max_fault_share": 1}).build()
    assert tar_bench.reasons() == {key: reason for reason, group in bad.items() for key, _ in group}
    assert list(angry(tar_bench)) == ["good"]


def test_a_truncated_tar_keeps_its_whole_samples_and_no_name_leaves_the_release(tar_bench, tmp_path):
    tar = add(tar_bench, [sample("../../../../../../out"), sample("/root/x", id="a.b"), sample("last")])
    tar.write_bytes(tar.read_bytes()[: tar.read_bytes().index(b"last.ref.npy") + 600])
    add(tar_bench, [], "empty.tar")
    tar_bench.set(partition_size=1).build()
    assert tar_bench.reasons() == {"last": "truncated_archive"}
    assert set(angry(tar_bench)) == {"%2E%2E%2F" * 6 + "out", "a%2Eb"}
    assert not list(tmp_path.rglob("out*"))


def test_no_setting_but_the_sources_reads_a_tars_json_again(tar_bench, monkeypatch):
    felt = [scores(Anger=2 + n / 4, Valence=n - 3.0, score_speech_quality=n) for n in range(6)]
    add(tar_bench, [sample(f"s{n}", annotation_scores=felt[n]) for n in range(6)])
    tar_bench.build()
    assert set(angry(tar_bench)) == {"s2", "s3", "s4", "s5"}
    run, tasks = Workers._run, []

    def spy(self, devices, task, items):
        tasks.append(getattr(task, "args", [task])[0].__name__)
        return run(self, devices, task, items)

    monkeypatch.setattr(Workers, "_run", spy)
    (tar_bench.folder / "out.txt").write_text("S5\n")
    tar_bench.set(
        emotions=["anger"], emotion_threshold=2, attributes={"valence": {"min": -1, "max": 1, "buckets": 2}}
    )
    tar_bench.set(
        bucket_cap=9, seed=4, exclude="out.txt", filters={"score_speech_quality": {"min": 1}}
    ).build()
    assert {folder: set(keys) for folder, keys in keys_by_bucket(tar_bench.release).items()} == {
        ANGER: {"s1", "s2", "s3", "s4"},
        "attributes/Valence/bucket_0_-1.0_to_0.0": {"s1", "s2"},
        "attributes/Valence/bucket_1_0.0_to_1.0": {"s3", "s4"},
    }
    assert tar_bench.reasons() == {"s0": "filtered", "s5": "excluded"}
    assert set(tasks) == {"inspect", "write"}


def test_opt_outs_repeats_and_filters_leave_no_trace_as_references(tar_bench):
    needy = {"own_reference": False}
    add(
        tar_bench,
        [
            sample("gone"),
            sample("by_speaker", speaker="eve"),
            sample("german", language="de"),
            sample("names_gone", ref_id="gone"),
            sample("names_eve", ref_id="by_speaker"),
            sample("names_absent", ref_id="elsewhere"),
            sample("names_kept", ref_id="needs_one"),
            sample("needs_one", **needy),
            sample("left_alone", speaker="bob", **needy),
            sample("bob_gone", speaker="bob"),
        ],
    )
    add(tar_bench, [sample("needs_one", {"npy": npy(latent("second"))})], "b.tar")
    (tar_bench.folder / "out.txt").write_text("gone\neve\nelsewhere\nbob_gone\n")
    manifest = tar_bench.set(exclude="out.txt", filters={"language": {"one_of": ["en"]}}).build()
    assert manifest.dropped == {"excluded": 3, "filtered": 1, "no_reference": 1, "repeated_id": 1}
    assert tar_bench.ledger()["gone"]["text"] == ""
    kept = angry(tar_bench)
    assert npy(kept.pop("names_kept")["ref.npy"]) == npy(latent("names_kept ref", 3))
    for key, found in kept.items():
        assert npy(found["ref.npy"]) in {
            npy(latent(other)) for other in [*kept, "names_kept"] if other != key
        }
        assert (found["json"]["ref_latent_frames"], found["json"]["context_duration"]) == (2, 2.0)


def test_a_bad_latent_is_never_a_reference(tar_bench):
    nan = {"npy": npy(latent("x") * np.nan)}
    calm = {"annotation_scores": scores(), "own_reference": False}
    bad = [sample(f"bad{n}", nan, **calm) for n in range(9)]
    add(tar_bench, [sample("angry", own_reference=False), sample("calm", **calm), *bad])
    tar_bench.set(attributes=[]).build()
    assert npy(angry(tar_bench)["angry"]["ref.npy"]) == npy(latent("calm"))
    assert tar_bench.reasons()["calm"] == "no_bucket"


def test_held_out_splits_have_their_own_folders_caps_and_references(tar_bench):
    add(tar_bench, [sample(f"t{n}", own_reference=False) for n in range(3)], "train.tar")
    add(tar_bench, [sample("h0", ref_id="t0"), sample("h1", own_reference=False)], "test.tar")
    add(tar_bench, [sample(f"s{n}", speaker=f"speaker{n // 2}", own_reference=False) for n in range(20)])
    tar_bench.set(attributes=[], bucket_cap=None, splits={"validation": 0.5}).build()
    ledger = tar_bench.ledger()
    assert set(keys_by_bucket(tar_bench.release)) == {ANGER, f"test/{ANGER}", f"validation/{ANGER}"}
    for split, folder in (("train", ANGER), ("test", f"test/{ANGER}"), ("validation", f"validation/{ANGER}")):
        kept = angry(tar_bench, folder)
        assert set(kept) == {key for key, row in ledger.items() if row["split"] == split}
        assert {npy(one["ref.npy"]) for one in kept.values()} == {npy(latent(key)) for key in kept}
    tar_bench.set(bucket_cap=1).build()
    assert list(map(len, keys_by_bucket(tar_bench.release).values())) == [1, 1, 1]


def test_a_latent_changed_in_place_is_noticed(tar_bench):
    add(tar_bench, [sample("a")])
    dataset = tar_bench.dataset()
    found = scan(dataset)
    selected.select(dataset, found)
    add(tar_bench, [sample("a", {"npy": npy(latent("new"))})])
    with pytest.raises(SpeechAssetsError, match=r"a\.tar changed during the build"):
        publish(dataset, found)
    tar_bench.build()
    assert npy(angry(tar_bench)["a"]["npy"]) == npy(latent("new"))


def test_why_gives_a_place_on_every_axis(tar_bench):
    add(
        tar_bench,
        [
            *(sample(f"s{n}", annotation_scores=scores(Anger=3.25, Age=n % 2 * 5.5)) for n in range(4)),
            sample("calm", annotation_scores=scores(Awe=2.25, Age=None)),
        ],
    )
    tar_bench.set(bucket_cap=2, samples_per_tar=1).build()
    release = speech_assets.open_release(tar_bench.release)
    told = {key: json.loads(tar_bench.cli("why", "speech", key, "--json")[1]) for key in tar_bench.ledger()}
    calm = told.pop("calm")
    assert (calm["reason"], calm["value"], calm["limit"]) == ("no_bucket", 2.25, 2.5)
    assert calm["notes"] == {
        "emotion": "the highest is Awe, 2.25, below the threshold of 2.5",
        "Age": "no score, so no bucket",
    }
    assert sorted(one["axes"][0]["outcome"] for one in told.values()) == ["bucket_full"] * 2 + ["kept"] * 2
    for key, one in told.items():
        assert release.record(one["file"], one["row"])["__key__"] == key
        for place in (place for place in one["axes"] if place["outcome"] == "kept"):
            assert npy(release.codes(release.record(place["file"], place["row"]))) == npy(latent(key))
            assert key in tar_bench.cli("why", "speech", f"{place['file']}:{place['row']}")[1].split()[0]
    loser = next(key for key, one in told.items() if one["axes"][0]["outcome"] == "bucket_full")
    assert "lost to the cap of 2 in emotions/Anger" in tar_bench.cli("why", "speech", loser)[1]


def test_a_trial_and_a_table_of_scores_work_on_tars(tar_bench):
    add(tar_bench, [sample("a"), sample("b", annotation_scores=None), sample("c")])
    (tar_bench.folder / "scores.csv").write_text("id,Fear\nb,3\nc,4\n")
    tar_bench.set(scores="scores.csv", attributes=[]).build()
    assert {k: set(v) for k, v in keys_by_bucket(tar_bench.release).items()} == {
        ANGER: {"a"},
        "emotions/Fear": {"b", "c"},
    }
    status, out, err = tar_bench.cli("build", "--limit", 2, "--json")
    assert (status, json.loads(out)["speech"]["kept"]) == (0, 2), err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"emotions": ["Angre"]}, "no emotion `Angre`; did you mean `Anger`"),
        ({"attributes": ["Authenticity"]}, "has no usual range"),
        ({"attributes": {"Age": [6, 0]}}, "`min` must be below"),
        ({"scores": "nothing.csv"}, r"nothing\.csv does not exist"),
        ({"attributes": [], "emotions": []}, "all 1 inputs were dropped"),
    ],
)
def test_a_mistake_is_named(tar_bench, settings, message):
    add(tar_bench, [sample("a")])
    with pytest.raises(SpeechAssetsError, match=message):
        tar_bench.set(**settings).build()


def test_the_ways_taken_by_a_large_corpus_give_the_same_release(tar_bench, monkeypatch):
    for name in ("b", "a", "é", "B"):
        felt = [scores(Anger=2 + n / 2, Age=n) for n in range(6)]
        samples = [sample(f"{name}{n}", own_reference=n % 2, annotation_scores=felt[n]) for n in range(6)]
        add(tar_bench, samples, f"{name}.tar")
    tar_bench.set(bucket_cap=5, samples_per_tar=2).build()
    small = tar_bench.release_bytes(), tar_bench.ledger()
    shutil.rmtree(tar_bench.store.folder)
    monkeypatch.setattr(scanning, "LISTING_ROWS", 1)
    monkeypatch.setattr(selected, "SMALL_BYTES", 0)
    monkeypatch.setattr(shards, "ROWS_A_VALIDATION", 5)
    monkeypatch.setattr(shards, "ROWS_A_TASK", 1)
    tar_bench.set(workers=2).build()
    assert (tar_bench.release_bytes(), tar_bench.ledger()) == small


def test_a_worker_that_dies_within_a_shard_leaves_no_draft(tar_bench, monkeypatch):
    add(tar_bench, [sample("a")])

    def dying(places):
        os.kill(os.getpid(), signal.SIGKILL)
        yield

    with monkeypatch.context() as patch:
        patch.setattr(Buckets, "recorder", lambda *_: dying)
        with pytest.raises(SpeechAssetsError, match="A worker process died"):
            tar_bench.build()
    assert not list(tar_bench.store.folder.rglob(".unfinished-*"))
    assert tar_bench.build().kept == 1

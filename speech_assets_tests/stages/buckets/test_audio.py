"""Builds from audio, on a narrow DAC-VAE."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import speech_assets
from speech_assets.errors import SpeechAssetsError
from speech_assets.scoring.names import SCORES
from speech_assets.scoring.scorer import Scorer
from speech_assets_tests.latents import keys_by_bucket, latent, npy, read_buckets, sample, scores, write_tar
from speech_assets_tests.projects import run_card

ANGER = "emotions/Anger"


def write_scores(bench, by_id):
    lines = [json.dumps({"id": name, **given}) + "\n" for name, given in by_id.items()]
    (bench.folder / "scores.jsonl").write_text("".join(lines))
    return bench.set(scores="scores.jsonl")


def test_real_speech_builds_to_the_cards_layout(audio_bench, shared_data):
    subsets = [shared_data / "librispeech" / name for name in ("dev-clean", "test-clean")]
    clips = {path.stem: path for subset in subsets for path in subset.rglob("*.flac")}
    write_scores(audio_bench, {name: {**scores(Anger=3.0), "caption": "Made up."} for name in clips})
    audio_bench.set(source=[{"kind": "librispeech", "path": path} for path in subsets], synthetic_scores=True)
    assert audio_bench.build().dropped == {"no_reference": 1}
    found = {one["__key__"]: one for one in read_buckets(audio_bench.release)[ANGER]}
    assert len(found) == len(clips) - 1
    for key, one in found.items():
        speaker, chapter, _ = key.split("-")
        [other] = [name for name in found if npy(found[name]["npy"]) == npy(one["ref.npy"])]
        assert other != key and other.startswith(f"{speaker}-")
        record = one["json"]
        assert (record["speaker"], record["episode_id"], record["language"]) == (speaker, int(chapter), "en")
        assert record["context_duration"] == found[other]["json"]["target_duration"]
        assert 0 <= record["latent_frames"] - 25 * record["target_duration"] < 1
    release = speech_assets.open_release(audio_bench.release)
    assert np.array_equal(release.encode([clips["1272-128104-0000"]])[0], found["1272-128104-0000"]["npy"])
    assert "The scores are synthetic" in (audio_bench.release / "README.md").read_text()
    names = run_card(audio_bench.release)
    assert len(names["audio"]) == names["release"].codes(names["row"]).shape[0] * 1920


def test_editing_scores_encodes_nothing_and_a_lost_cache_costs_only_time(audio_bench):
    ids = audio_bench.corpus.fill(4, speakers=1)
    write_scores(audio_bench, dict.fromkeys(ids[:3], scores(Anger=3.0))).build()
    assert (audio_bench.encoded, audio_bench.reasons()) == (4, {ids[3]: "missing_scores"})
    write_scores(audio_bench, dict.fromkeys(ids, scores(Fear=3.0))).build()
    before = read_buckets(audio_bench.release)["emotions/Fear"]
    assert (audio_bench.encoded, len(before)) == (0, 4)
    shutil.rmtree(audio_bench.folder / "data" / "cache")
    audio_bench.set(samples_per_tar=3, attributes=[]).build()
    after = read_buckets(audio_bench.release)["emotions/Fear"]
    assert [npy(one["npy"]) for one in after] == [npy(one["npy"]) for one in before]


def test_every_kind_of_table_gives_the_same_shards(audio_bench):
    ids = audio_bench.corpus.fill(2, speakers=1)
    given = {"Anger": 2.75, "Confident_vs._Hesitant": -0.5}
    expected = write_scores(audio_bench, dict.fromkeys(ids, given)).build().shards
    tables = {
        "nested.jsonl": "".join(json.dumps({"id": name, "annotation_scores": given}) + "\n" for name in ids),
        "excel.csv": "\ufeffID;anger;Confident vs. Hesitant;Age\n\n"
        + "".join(f"{n};2,75;-0,5;\n" for n in ids),
    }
    for name, text in tables.items():
        (audio_bench.folder / name).write_text(text)
    pq.write_table(
        pa.Table.from_pylist([{"id": name, **given} for name in ids]), audio_bench.folder / "t.parquet"
    )
    for name in [*tables, "t.parquet"]:
        assert audio_bench.set(scores=name).build().shards == expected
    record = read_buckets(audio_bench.release)[ANGER][0]["json"]["annotation_scores"]
    assert record == {**dict.fromkeys(SCORES), **given}


def test_a_bad_row_of_scores_is_a_drop_that_names_its_line(audio_bench):
    a, b, c, d, e = audio_bench.corpus.fill(5, speakers=1)
    table = audio_bench.folder / "scores.csv"
    table.write_text(f"id,Anger\n{a},3\n{a},3\n{b},3\n{c},high\n{d},3\n{d},4\n")
    audio_bench.set(scores=table).build()
    assert audio_bench.reasons() == {c: "bad_row", d: "bad_row", e: "missing_scores"}
    assert "scores.csv:5" in audio_bench.ledger()[c]["detail"]
    table.write_text(f"id,mood\n{a},3\n")
    with pytest.raises(SpeechAssetsError, match="holds no scores"):
        audio_bench.build()


@pytest.mark.parametrize("duplicates", ["drop", "keep"])
def test_no_copy_and_no_opt_out_is_a_reference(audio_bench, duplicates):
    ids = ["1-1-1", "1-1-2", "1-1-3", "2-1-1", "2-1-2", "2-1-3", "3-1-1", "3-1-2"]
    for name, seed in zip(ids, [1, 1, 2, 3, 3, 4, 5, 6], strict=True):
        audio_bench.corpus.add(name, seed=seed)
    (audio_bench.folder / "out.txt").write_text("2-1-3\n")
    write_scores(audio_bench, {name: scores(Anger=3.0, Age=5.0 if name[0] == "3" else 1.0) for name in ids})
    audio_bench.set(duplicates=duplicates, exclude="out.txt", filters={"age": {"max": 4}}).build()
    copies = (
        {"1-1-2": "duplicate", "2-1-2": "duplicate"} if duplicates == "drop" else {"2-1-2": "no_reference"}
    )
    others = {"2-1-1": "no_reference", "2-1-3": "excluded", "3-1-1": "filtered", "3-1-2": "filtered"}
    assert audio_bench.reasons() == copies | others
    assert not any(
        np.array_equal(one["npy"], one["ref.npy"]) for one in read_buckets(audio_bench.release)[ANGER]
    )


def test_a_sources_own_scores_serve_and_audio_can_stand_beside_tars(audio_bench):
    ids = audio_bench.corpus.fill(3, speakers=1)
    rows = [
        {"id": name, "audio": str(audio_bench.corpus.audio(name)), "text": "Hi.", "speaker": "ann"}
        for name in ids
    ]
    for row in rows[:2]:
        row |= {"annotation_scores": scores(Anger=3.0), "caption": "Cross."}
    (audio_bench.folder / "clips.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_tar(audio_bench.folder / "a.tar", [sample("from_tar")])
    sources = [{"kind": "manifest", "path": "clips.jsonl"}, {"kind": "latent_tars", "path": "a.tar"}]
    audio_bench.set(source=sources, language="cy").build()
    assert audio_bench.reasons() == {ids[2]: "missing_scores"}
    found = {one["__key__"]: one for one in read_buckets(audio_bench.release)[ANGER]}
    assert npy(found["from_tar"]["npy"]) == npy(latent("from_tar"))
    assert (found[ids[0]]["json"]["caption"], found[ids[0]]["json"]["language"]) == ("Cross.", "cy")
    assert npy(found[ids[0]]["ref.npy"]) == npy(found[ids[1]]["npy"])


def test_without_scores_the_published_scorer_is_asked_for_before_anything_is_encoded(
    audio_bench, monkeypatch
):
    def refuse(scorer):
        raise SpeechAssetsError(f"{scorer.heads} is refused.")

    monkeypatch.setattr(Scorer, "identity", refuse)
    audio_bench.corpus.fill(2)
    with pytest.raises(
        SpeechAssetsError, match=r"with `scores`.*laion/Empathic-Insight-Voice-Plus is refused"
    ):
        audio_bench.build()
    assert audio_bench.encoded == 0


def test_the_scorer_scores_each_clip_once(audio_bench, tmp_path):
    from speech_assets_tests.scoring.heads import WHISPER_TINY, write_heads

    ids = audio_bench.corpus.fill(2, speakers=1)
    scorer = {"heads": write_heads(tmp_path / "heads", link=True), "whisper": WHISPER_TINY, "captions": False}
    manifest = audio_bench.set(scorer=scorer, emotion_threshold=-99).build()
    assert (manifest.kept, manifest.models["scorer's whisper"]) == (2, WHISPER_TINY)
    assert str(tmp_path) not in (audio_bench.release / "README.md").read_text()
    first, second = (
        one["json"]["annotation_scores"] for one in read_buckets(audio_bench.release)["emotions/Affection"]
    )
    assert first != second and None not in first.values()
    [cache] = (audio_bench.folder / "data" / "cache").glob("*/scores-*")
    assert cache.name in audio_bench.store.provenance(manifest.id).caches
    written = {pack: pack.stat().st_mtime_ns for pack in cache.iterdir()}
    audio_bench.corpus.set_text(ids[0], "OTHER WORDS")
    audio_bench.build()
    assert {pack: pack.stat().st_mtime_ns for pack in cache.iterdir()} == written
    assert sorted(keys_by_bucket(audio_bench.release)["emotions/Affection"]) == ids

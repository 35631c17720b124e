"""The release: its members, its card, and the readers that it is made for."""

import json
import tarfile

import datasets
import numpy as np
import pytest
import webdataset
import yaml
from PIL import Image

from speech_assets import SpeechAssetsError, open_release
from speech_assets.arrays import from_npy, to_npy
from speech_assets.audio.decode import decode
from speech_assets.audio.resample import resample
from speech_assets.formats.cc3m_dualcodec import Cc3mDualCodec, Cc3mDualCodecRecipe, Silence
from speech_assets.formats.tar_shards import KEY, sample_key
from speech_assets.sample import Audio, Blob
from speech_assets_tests.albums import Album, picture, saved
from speech_assets_tests.formats.test_expectations import damaged, failures
from speech_assets_tests.projects import run_card

SECONDS = {"a.1": 0.5, "b/2": 4.99, "naïve": 5.0, "d": 1.0, "e": 20.0, "f": 30.01}


@pytest.fixture(scope="module")
def built(tmp_path_factory, dualcodec_weights):
    album = Album(tmp_path_factory.mktemp("album"), dualcodec_weights)
    for name, seconds in SECONDS.items():
        album.add(name, seconds=seconds)
    album.build()
    return album


def test_a_sample_is_four_adjacent_members_under_a_key_with_no_dot(built):
    assert built.reasons() == {"f": "too_long"}
    [shard] = built.shards
    with tarfile.open(shard) as tar:
        keys = ("a%2E1", "b%2F2", "d", "e", "naïve")
        assert tar.getnames() == [f"{k}.{end}" for k in keys for end in ("sem.npy", "ac.npy", "txt", "jpg")]


def test_the_codes_are_those_of_the_clip_alone(built):
    codec = open_release(built.release).encoder.model.load("cpu")
    clip = decode(Audio(Blob(str(built.corpus.folder / "1.flac"))), 30)
    [codes] = codec.encode([resample(clip, 24_000)])
    members = built.samples()["b%2F2"]
    semantic, acoustic = from_npy(members["sem.npy"]), from_npy(members["ac.npy"])
    assert (semantic.dtype, semantic.shape, acoustic.dtype, acoustic.shape) == (
        "int16",
        (62,),
        "int16",
        (7, 62),
    )
    assert np.array_equal(np.vstack([semantic, acoustic]), codes)
    assert len(np.unique(codes)) > 20
    assert members["txt"] == b"picture b/2"


def test_the_card_counts_every_duration_and_calls_no_recording_synthetic(built):
    card = (built.release / "README.md").read_text()
    for row in ("0–5 s | 3 | 60.0%", "5–10 s | 1 | 20.0%", "10–15 s | 0 | 0.0%", "20 s and over | 1 | 20.0%"):
        assert f"| {row} |" in card
    assert "`T / 12.5`" in card
    assert "240 frames (19.2 s)" in card
    assert "synthetic" not in card.partition("## How it was made")[0].lower()


def test_the_cards_examples_run(built):
    names = run_card(built.release)
    assert names["caption"] == names["row"]["txt"] == "picture a.1"
    assert names["acoustic"].shape == (4, 7, 240)
    assert names["captions"].skipped == 1
    assert np.array_equal(names["codes"][0], names["sample"]["sem.npy"])
    assert len(names["audio"]) == pytest.approx(1920 * names["codes"].shape[1], abs=16)


def test_the_silence_column_is_what_silence_encodes_to(built):
    stored = json.loads((built.release / "silence.json").read_text())
    codec = open_release(built.release).encoder.model.load("cpu")
    [codes] = codec.encode([np.zeros(6 * 24_000, np.float32)])
    assert codes[:, 37].tolist() == [stored["semantic"], *stored["acoustic"]]


@pytest.mark.parametrize(
    ("weights", "code", "warned"),
    [("published", 3716, False), ("published", 7, True), ("untrained", 7, False)],
)
def test_published_weights_that_give_another_silence_code_are_warned_of(built, caplog, weights, code, warned):
    recipe = Cc3mDualCodecRecipe(preset="cc3m_dualcodec", weights=weights)
    output = Cc3mDualCodec(recipe, open_release(built.release).spec)
    codes = np.full((8, 49), code, np.int16)
    codes[:, [0, 24, 48]] = 1
    output.side_files(lambda waveform: codes)
    assert output.silence == Silence(code, [code] * 7)
    assert ("3716" in caplog.text) == warned


def test_decode_writes_a_sample_as_sound(built, tmp_path):
    for codebooks in (1, 8):
        wav = tmp_path / f"{codebooks}.wav"
        assert built.cli("decode", "speech", "b/2", "-o", wav, "--codebooks", codebooks)[0] == 0
        heard = decode(Audio(Blob(str(wav))), 30)
        assert (heard.rate, heard.duration_s) == (24_000, pytest.approx(62 / 12.5, abs=0.001))
    assert (tmp_path / "1.wav").read_bytes() != (tmp_path / "8.wav").read_bytes()


def test_extra_columns_are_a_fifth_member_even_if_the_first_samples_lack_them(album):
    for name in "abcde":
        album.add(name, seconds=0.2)
    album.add("f", seconds=0.2, speaker="ann", likes="12")
    album.set(extra_columns=["id", "speaker", "likes:int"]).build()
    wanted = {"id": "f", "speaker": "ann", "likes": 12}
    assert datasets.load_dataset(str(album.release), split="train")[5]["json"] == wanted
    stream = webdataset.WebDataset(list(map(str, album.shards)), shardshuffle=False).decode()
    assert [sample["json"] for sample in stream][::5] == [{"id": "a", "speaker": None, "likes": None}, wanted]
    assert "| `{key}.json` |" in (album.release / "README.md").read_text()


def test_a_corpus_of_recordings_gives_three_members_and_no_synthetic_speech(make_bench, dualcodec_weights):
    bench = Album(make_bench().folder, dualcodec_weights)
    del bench.recipe["synthesis"]
    ids = bench.corpus.fill(2)
    bench.set(source={"kind": "librispeech", "path": "corpus"}).build()
    assert bench.dataset().recipe.synthesis is None
    assert {key: list(members) for key, members in bench.samples().items()} == {
        name: ["sem.npy", "ac.npy", "txt"] for name in ids
    }
    assert "This release has no images." in (bench.release / "README.md").read_text()
    assert "image" not in run_card(bench.release)["batch"]


def test_beside_captions_a_recording_is_dropped_unless_images_are_left_out(album):
    album.add("pictured")
    [recording] = album.corpus.fill(1)
    album.set(
        source=[album.recipe["source"], {"kind": "librispeech", "path": "corpus/train-clean-100"}]
    ).build()
    drop = album.ledger()[recording]
    assert (drop["reason"], drop["setting"]) == ("missing_image", "images")
    assert "`images: false`" in drop["detail"]
    assert album.set(images=False).build().kept == 2
    assert "jpg" not in album.samples()["pictured"]


def test_captions_feed_a_preset_that_has_no_images(album, make_bench):
    album.add("a")
    album.add("unspoken", seconds=None)
    bench = make_bench("other", source={"kind": "captions", "path": album.corpus.folder / "list.jsonl"})
    assert bench.build().kept == 1
    assert bench.ledger()["unspoken"]["setting"] == "synthesis"


def test_a_codec_with_no_acoustic_codebook_is_refused(album):
    album.add("a")
    with pytest.raises(SpeechAssetsError, match="needs a semantic codebook and acoustic ones"):
        album.set(codebooks=1).build()


def test_a_made_up_corpus_is_marked_and_is_not_credited_to_its_layout(bench):
    bench.corpus.fill(1)
    credit = {"title": "Tones", "synthetic": True, "license": "mit", "attribution": "A program"}
    bench.set(source=bench.recipe["source"] | credit).build()
    card = (bench.release / "README.md").read_text()
    assert "**Synthetic data:** Tones." in card
    assert "synthetic" in yaml.safe_load(card.split("---\n")[1])["tags"]
    assert "LibriSpeech" not in card


def recode(member, change):
    return lambda record: record.update({member: to_npy(change(from_npy(record[member])))})


def too_long(record):
    record.update(
        {"sem.npy": to_npy(np.zeros(375 + 1, np.int16)), "ac.npy": to_npy(np.zeros((7, 376), np.int16))}
    )


def grey(record):
    record["jpg"] = saved(Image.new("L", (256, 256)))


DAMAGE = [
    ("dtypes", recode("sem.npy", lambda codes: codes.astype(np.int32))),
    ("dtypes", lambda record: record.update({"ac.npy": record["ac.npy"][:-3]})),
    ("shapes", recode("sem.npy", lambda codes: codes[None])),
    ("shapes", recode("ac.npy", lambda codes: codes[:6])),
    ("same_length", recode("ac.npy", lambda codes: codes[:, 1:])),
    ("semantic_range", recode("sem.npy", lambda codes: np.full_like(codes, 16_384))),
    ("acoustic_range", recode("ac.npy", lambda codes: np.full_like(codes, 4096))),
    ("acoustic_range", recode("ac.npy", lambda codes: np.full_like(codes, -1))),
    ("length_cap", too_long),
    ("image", lambda record: record.update(jpg=picture(0, (256, 255)))),
    ("image", lambda record: record.update(jpg=record["jpg"][:-300])),
    ("image", grey),
    ("unique_keys", lambda record: record.update({KEY: "b.1"})),
    ("unique_keys", lambda record: record.update({KEY: "a"})),
    ("unique_keys", lambda record: record.update({KEY: sample_key("c")})),
    ("members", lambda record: record.update(jpg=None)),
    ("members", lambda record: record.update(txt=b"\xff")),
]


def test_every_check_has_a_case():
    assert {check for check, _ in DAMAGE} == set(Cc3mDualCodec.checks)


@pytest.mark.parametrize(("check", "damage"), DAMAGE)
def test_a_damaged_sample_is_named_and_no_release_appears(album, monkeypatch, check, damage):
    album.add("a")
    album.add("b")
    tokenize = Cc3mDualCodec.tokenize
    monkeypatch.setattr(Cc3mDualCodec, "tokenize", lambda *given: damaged(tokenize(*given), damage))
    assert "b" in failures(album)[check]


def test_a_member_added_in_writing_fails(album, monkeypatch):
    album.add("a")
    write = Cc3mDualCodec.write_shard

    def with_a_stray(self, path, tables):
        write(self, path, (table.append_column("wav", table["txt"]) for table in tables))

    monkeypatch.setattr(Cc3mDualCodec, "write_shard", with_a_stray)
    assert failures(album) == {"members": ("a",)}


def test_a_repeated_id_is_a_drop_and_fails_no_check(album):
    album.add("a")
    album.add("a", "another caption")
    assert album.build().dropped == {"repeated_id": 1}

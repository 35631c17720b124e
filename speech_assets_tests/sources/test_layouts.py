"""What is particular to each layout."""

import pytest

from speech_assets import blobs
from speech_assets.errors import SpeechAssetsError
from speech_assets.sources import listing, members
from speech_assets.sources.recognize import recognize
from speech_assets_tests.sources.corpora import (
    WAV,
    jsonl,
    parquet,
    read,
    reasons,
    recording,
    supervision,
    tar,
    write,
)

VOTES = "path\tsentence\tup_votes\tdown_votes\n"


def test_librispeech_accounts_for_lines_and_files_at_any_level(tmp_path):
    lines = b"7-11-0 HELLO\r\n\n7-11-1 GONE\n7-11-2\n../x ESCAPE\n7-11-5 CAF\xc9\n"
    files = {"7-11.trans.txt": lines, "7-11-0.flac": WAV, "7-11-3.flac": WAV, "\udcff.flac": WAV}
    chapter = write(tmp_path / "dev-clean/7/11", files)
    samples = read("librispeech", tmp_path)
    assert list(reasons(samples).values()) == [None] * 3 + ["bad_row"] * 2 + ["missing_text", "bad_row"]
    assert [s.text for s in samples[:3]] == ["HELLO", "GONE", ""]
    assert samples[1].audio.blob.path == f"{chapter}/7-11-1.flac"
    assert (samples[0].speaker, samples[0].split) == ("7", "validation")
    assert samples[0].extra == {"language": "en", "episode_id": 11}
    assert read("librispeech", chapter) == read("librispeech", tmp_path / "dev-clean") == samples


def test_links_are_followed_but_not_in_circles_and_depth_is_limited(tmp_path):
    write(tmp_path, {"corpus/a.wav": WAV, "other/b.wav": WAV})
    (tmp_path / "corpus/more").symlink_to(tmp_path / "other")
    (tmp_path / "corpus/loop").symlink_to(tmp_path / "corpus")
    (tmp_path / "corpus/a.txt").symlink_to(tmp_path / "gone")
    assert reasons(read("folder", tmp_path / "corpus")) == {"a": "bad_row", "b": "missing_text"}
    with pytest.raises(SpeechAssetsError, match="nested more than 32"):
        read("folder", write(tmp_path, {"d/" * (listing.MAX_DEPTH + 1) + "a.wav": WAV}))


def test_common_voice_filters_on_votes(tmp_path):
    write(
        tmp_path, {"validated.tsv": VOTES + "a.mp3\tt\t3\t0\nb\tt\t2\t0\nc.mp3\tt\t9\t1\nd.mp3\tt\tmany\t0\n"}
    )
    a, b, c, d = read("common_voice", tmp_path)
    assert (a.drop, a.split, d.drop.reason) == (None, "train", "bad_row")
    assert b.audio.blob.path == f"{tmp_path}/clips/b.mp3"
    assert (b.drop.reason, b.drop.value, b.drop.limit, b.drop.setting) == ("votes", 2, 3, "min_up_votes")
    assert (c.drop.value, c.drop.limit, c.drop.setting) == (1, 0, "max_down_votes")
    assert "9 up and 1 down" in c.drop.detail
    assert not any(s.drop for s in read("common_voice", tmp_path, min_up_votes=2, max_down_votes=None)[:3])


def test_common_voice_prefers_split_files_and_takes_deltas(tmp_path):
    files = {
        f"full/{name}.tsv": f"{VOTES}{name}\tt\t3\t0\n" for name in ("train", "dev", "test", "validated")
    }
    write(tmp_path, files | {"delta/train.tsv": VOTES, "delta/validated.tsv": VOTES + "new\tt\t3\t0\n"})
    splits = {s.id: s.split for s in read(**recognize(tmp_path))}
    assert splits == {"train": "train", "dev": "validation", "test": "test", "new": "train"}
    chosen = read("common_voice", tmp_path / "full", splits={"train": "validated.tsv"})
    assert [s.id for s in chosen] == ["validated"]
    with pytest.raises(SpeechAssetsError, match="`splits` names"):
        read("common_voice", tmp_path / "full", splits={"train": "other.tsv"})


def test_ljspeech_keeps_quotes_and_prefers_the_normalized_text(tmp_path):
    write(tmp_path, {"metadata.csv": 'a|"No. 1"|"Number one"\nb|two\n', "wavs/a.wav": WAV, "wavs/c.wav": WAV})
    samples = read("ljspeech", tmp_path)
    assert [s.text for s in samples] == ['"Number one"', "two", ""]
    assert reasons(samples) == {"a": None, "b": None, "c": "missing_text"}
    assert read("ljspeech", tmp_path, normalized=False)[0].text == '"No. 1"'


@pytest.mark.parametrize(
    "line", ['"a"|"1"|"Say ""one"", Al"', 'a,1,"Say ""one"", Al"', 'a\t1\tSay "one", Al']
)
def test_ljspeech_survives_a_spreadsheet(tmp_path, line):
    [sample] = read("ljspeech", write(tmp_path, {"metadata.csv": line}))
    assert (sample.id, sample.text) == ("a", 'Say "one", Al')


def test_a_folder_pairs_audio_with_any_sidecar(tmp_path):
    sidecars = {
        "train/ann/a.1.LAB": "\ufeffone\r\nline\r\n",
        "train/ann/b.json": {"text": "two", "dnsmos": 3.2, "speaker": 5},
        "test/bob/c.wav.txt": "three",
        "e.json": "{",
        "f.txt": b"caf\xe9",
        "lost.txt": "no audio",
        "LICENSE.txt": "terms",
        "config.json": {"rate": 1},
    }
    audio = ["train/ann/a.1.WAV", "train/ann/b.flac", "test/bob/c.wav", "d.wav", "e.wav", "f.wav"]
    samples = read("folder", write(tmp_path, sidecars | dict.fromkeys(audio, WAV)), speaker_from_folder=True)
    assert {s.id: (s.text, s.speaker, s.split, s.extra) for s in samples if not s.drop} == {
        "a.1": ("one line", "ann", "train", {}),
        "b": ("two", "5", "train", {"dnsmos": 3.2}),
        "c": ("three", "bob", "test", {}),
    }
    dropped = reasons(s for s in samples if s.drop)
    assert dropped == {"d": "missing_text", "e": "bad_row", "f": "bad_row", "lost": "missing_audio"}


def test_transcripts_in_a_parallel_folder_pair_where_names_are_unique(tmp_path):
    files = {"wav/a.wav": WAV, "txt/a.txt": "one", "wav/x/b.wav": WAV, "wav/y/b.wav": WAV, "txt/b.txt": "two"}
    samples = read(**recognize(write(tmp_path, files)))
    assert [(s.id, s.text) for s in samples if not s.drop] == [("a", "one")]
    assert len(samples) == 4


def test_a_folder_reads_its_metadata_tables(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / split, {"metadata.csv": f"file_name,transcription\n1.wav,{split}\n", "1.wav": WAV})
    samples = read(**recognize(write(tmp_path, {"train/2.wav": WAV})))
    assert reasons(samples) == {"test/1": None, "train/1": None, "2": "missing_text"}
    assert [(s.text, s.split) for s in samples[:2]] == [("test", "test"), ("train", "train")]


def test_lhotse_cuts_give_segments_and_channels(tmp_path):
    stereo = recording("r", "audio/r.wav", channels=(4, 5))
    segments = [
        supervision("left", "r", 1, 2, channel=4, text="a", speaker=3, custom={"snr": 9}),
        supervision("both", "r", -1, 2, channel=[4, 5], text="b"),
        supervision("absent", "r", 1, 2, channel=6, text="c"),
    ]
    faster = stereo | {"transforms": [{"name": "Speed"}]}
    cuts = [
        {"id": "c", "start": 3, "recording": stereo, "supervisions": segments, "type": "MultiCut"},
        {"id": "bare", "recording": stereo},
        {"id": "mix", "tracks": [{}]},
        {"id": "c2", "recording": faster, "supervisions": [segments[0] | {"id": "fast"}]},
        {"id": "c3", "supervisions": [{"id": "half"}]},
    ]
    write(tmp_path, {"data/manifests/cuts_dev.jsonl": jsonl(cuts), "audio/r.wav": WAV})
    left, both, *dropped = read("lhotse", tmp_path / "data/manifests")
    assert (left.audio.start_s, left.audio.duration_s, left.audio.channel) == (4, 2, 0)
    assert (left.unit, left.speaker, left.split, left.extra) == ("r", "3", "validation", {"snr": 9})
    assert (both.audio.start_s, both.audio.channel, both.audio.blob.path) == (
        2,
        None,
        f"{tmp_path}/audio/r.wav",
    )
    assert [s.drop.reason for s in dropped] == ["bad_row", "missing_text", "bad_row", "bad_row", "bad_row"]


def test_lhotse_supervisions_find_their_recordings(tmp_path):
    files = {
        "x_recordings.jsonl": jsonl([recording("r", "r.wav"), recording("unused", "r.wav")]),
        "x_supervisions.jsonl": jsonl([supervision("s", "r", text="a"), supervision("t", "gone", text="b")]),
        "y_recordings.jsonl": jsonl([recording("other", "r.wav")]),
    }
    samples = read("lhotse", write(tmp_path, files | {"r.wav": WAV}) / "x_supervisions.jsonl")
    assert reasons(samples) == {"s": None, "t": "missing_audio", "unused": "missing_text"}
    assert samples[0].audio.duration_s is None


def test_huggingface_rows_of_every_kind(tmp_path):
    cells = [(WAV, "x/a.wav"), (WAV, "same.wav"), (WAV, "same.wav"), (None, "../b.wav"), (None, None)]
    records = [{"audio": {"bytes": data, "path": path}, "sentence": "t", "mos": 3.0} for data, path in cells]
    whole = parquet(records, row_group_size=2)
    write(
        tmp_path,
        {"en/test-0.parquet": whole, "en/cut.parquet": whole[:-9], "de/a.parquet": whole, "b.wav": WAV},
    )
    damaged, *samples = read("huggingface", tmp_path, files="en/*")
    assert damaged.drop.reason == "truncated_archive"
    assert [s.id for s in samples] == ["a", "en/test-0/1", "en/test-0/2", "b", "en/test-0/4"]
    assert all(blobs.read(s.audio.blob) == WAV for s in samples[:4])
    assert (samples[0].split, samples[0].extra, samples[4].drop.reason) == (
        "test",
        {"mos": 3},
        "missing_audio",
    )
    assert read("huggingface", tmp_path, files="de/*", prefix_ids=True)[0].id == "de/a/a"


def test_a_parquet_file_damaged_within_keeps_its_earlier_rows(tmp_path):
    records = [{"audio": b"%04d" % n * 50, "text": "t"} for n in range(200)]
    data = parquet(
        records, row_group_size=64, compression="none", use_dictionary=False, write_statistics=False
    )
    page = data.index(b"0128" * 50)
    write(tmp_path, {"a.parquet": data[: page - 16] + b"\xff" * 16 + data[page:]})
    *whole, damaged = read("huggingface", tmp_path)
    assert (len(whole), damaged.drop.reason) == (128, "truncated_archive")


def test_a_hub_dataset_is_read_from_the_hubs_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    table = parquet([{"id": 1, "audio": {"bytes": WAV, "path": None}, "text": "t"}])
    write(
        tmp_path / "datasets--o--n",
        {"refs/v2": "a" * 40, f"snapshots/{'a' * 40}/data/train-0.parquet": table},
    )
    assert [(s.id, s.split) for s in read("huggingface", None, repo="o/n@v2")] == [("1", "train")]
    with pytest.raises(SpeechAssetsError, match="o/absent could not be fetched"):
        read("huggingface", None, repo="o/absent")


def test_webdataset_reads_emilias_records_and_accounts_for_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(members, "MAX_TEXT_BYTES", 200)
    record = {"id": "EN_1", "text": " Hi.", "speaker": "S1", "language": "en", "dnsmos": 3.3}
    files = {"a.mp3": WAV, "a.json": record, "b.mp3": WAV, "c.txt": "t", "d.mp3": WAV, "d.txt": "t" * 201}
    files |= {"e.clean.wav": WAV, "e.noisy.wav": WAV, "e.txt": "t", "f.mp3": WAV}
    data = tar(files)
    samples = read("webdataset", write(tmp_path, {"0.tar": data[: len(data.rstrip(b"\0")) - 9]}))
    assert (samples[0].text, samples[0].speaker) == ("Hi.", "S1")
    assert samples[0].extra == {"language": "en", "dnsmos": 3.3}
    expected = [None, "missing_text", "missing_audio", "bad_row", "bad_row", "truncated_archive"]
    assert reasons(samples) == dict(zip(["EN_1", *"bcdef"], expected, strict=True))
    assert reasons(read("webdataset", tmp_path, audio_member="clean.wav", prefix_ids=True))["0/e"] is None


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.wav": WAV}, "is not recognized"),
        ({"a.csv": "audio,text\na,b", "b.csv": "audio,text\na,b"}, r"several tables \(a.csv, b.csv\)"),
        ({"a.tar.gz": ""}, "decompress"),
        ({"a.tsv": "a dog\thttps://images.invalid/1.jpg"}, "download them with img2dataset"),
    ],
)
def test_a_folder_that_cannot_be_recognized_says_why(tmp_path, files, message):
    with pytest.raises(SpeechAssetsError, match=message):
        recognize(write(tmp_path, files))


def test_a_file_is_taken_for_a_tar_only_by_a_whole_suffix(tmp_path):
    write(tmp_path, {"en.target.csv": "audio,text\na.wav,one\n", "a.wav": WAV, "clips.tgz": b"\x1f\x8b"})
    assert recognize(tmp_path / "en.target.csv")["kind"] == "manifest"
    with pytest.raises(SpeechAssetsError, match="is compressed"):
        recognize(tmp_path / "clips.tgz")

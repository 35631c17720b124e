"""Splits, duplicates and opt-outs, over seeded corpora."""

import random

import pytest

from speech_assets.errors import SpeechAssetsError
from speech_assets.sources.exclusions import read_entries

SEEDS = range(3)


def random_ids(draws, count):
    return [f"{draws.randrange(10, 30)}-1-{number:04}" for number in draws.sample(range(9999), count)]


@pytest.mark.parametrize("seed", SEEDS)
def test_splits_keep_speakers_apart_and_samples_in_place_as_the_corpus_grows(make_bench, seed):
    draws = random.Random(seed)
    bench = make_bench(splits={"validation": 0.25, "test": 0.25}, seed=seed)
    ids, known = random_ids(draws, 40), {}
    for added in (ids[:15], ids[15:]):
        for name in added:
            bench.corpus.add(name, subset="unsplit", seconds=0.12)
        bench.set(partition_size=draws.randrange(8, 30)).build()
        splits = {name: row["split"] for name, row in bench.ledger().items()}
        assert known.items() <= splits.items()
        known = splits
    speakers = {(name.split("-")[0], split) for name, split in known.items()}
    assert len(speakers) == len(dict(speakers))
    assert set(known.values()) == {"train", "validation", "test"}
    assert all(row["file"].startswith(f"data/{row['split']}-") for row in bench.ledger().values())


@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_audio_is_kept_once_over_partitions_and_the_test_copy_wins(make_bench, seed):
    draws = random.Random(seed)
    bench, copies = make_bench(partition_size=draws.randrange(3, 8)), {}
    for name in random_ids(draws, 16):
        sound, rank = draws.randrange(6), draws.randrange(3)
        bench.corpus.add(
            name, subset=("test-clean", "dev-clean", "train-clean")[rank], seed=sound, seconds=0.12
        )
        copies.setdefault(sound, []).append((rank, name))
    bench.build()
    ledger = bench.ledger()
    assert bench.encoded == len(copies)
    assert len({row["partition"] for row in ledger.values()}) > 1
    for (_, winner), *losers in map(sorted, copies.values()):
        assert ledger[winner]["reason"] is None
        assert all(ledger[name]["reason"] == "duplicate" for _, name in losers)
        assert all(winner in ledger[name]["detail"] for _, name in losers)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_opt_out_survives_a_refresh_and_is_never_read_again(make_bench, seed):
    draws = random.Random(seed)
    bench, ids = make_bench(partition_size=draws.randrange(3, 12)), random_ids(draws, 10)
    for name in ids:
        bench.corpus.add(name, seconds=0.12)
    bench.build()
    sample, speaker = ids[0], ids[1].split("-")[0]
    (bench.folder / "out.txt").write_text(f"{sample}\n{speaker}\n")
    bench.set(exclude="out.txt").build()
    assert bench.encoded == 0

    bench.corpus.audio(sample).write_bytes(b"decoding this would be another drop")
    for name in (f"{speaker}-2-0001", "77-1-0001"):
        bench.corpus.add(name, seconds=0.12)
    bench.build()
    out = {name for name in bench.ledger() if name == sample or name.startswith(f"{speaker}-")}
    assert bench.reasons() == dict.fromkeys(out, "excluded")
    assert bench.encoded == 1
    assert not any(bench.ledger()[name][column] for name in out for column in ("text", "audio", "audio_hash"))


def test_overlap_and_an_opt_out_that_matches_nothing_are_warned_of(bench):
    bench.corpus.add("1-1-0001", "SAID TWICE")
    bench.corpus.add("1-2-0001", "Said, twice!", subset="test-clean")
    (bench.folder / "out.txt").write_text("# asked in May\n1-1-0007\n")
    status, out, _ = bench.set(exclude="out.txt").cli("build")
    assert status == 0
    assert "speakers 1, sentences 1, identical clips 0" in " ".join(out.split())
    assert "out.txt:2namesnosample" in "".join(out.split())
    assert "| test, train | 1 | 1 | 0 |" in (bench.release / "README.md").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "clip_1\nanna\n"),
        ("a.txt", "\ufeffOpt-outs\r\n\r\n  CLIP_1 \r\n# speaker\r\nAnna  # by e-mail\r\n"),
        ("a.txt", "clip_1, anna"),
        ("a.txt", "C:\\clips\\clip_1.MP3\nspeaker\n'x'\n\"anna\""),
        ("a.csv", "No.;Speaker ID;ID\n19;;clip_1\n19;anna;\n;;\n"),
        ("a.tsv", "note\tid\tspeaker\nticket #1, 19\tclip_1\n1,19\t\tanna\n"),
        ("a.csv", "Opt-outs,,\n#,file,speaker\n19,clips/clip_1.wav,\n19,,anna\n"),
        ("a.json", '[{"ids": ["clip_1"], "speaker": null}, {"speakers": ["anna"], "id": NaN}]'),
        ("a.jsonl", '{"id": "clip_1", "n": 19}\n{"speaker": "anna"}\n'),
    ],
)
def test_an_exclusion_file_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    listed = set().union(*read_entries(str(tmp_path / name)).values())
    assert {"id:clip_1", "speaker:anna"} <= listed
    assert not {"id:19", "speaker:19"} & listed


def test_a_column_says_what_is_meant_in_any_spelling(tmp_path):
    (tmp_path / "a.csv").write_text("id,speaker\n19,\n,1089.0\nann\\001.flac,\n")
    listed = set().union(*read_entries(str(tmp_path / "a.csv")).values())
    assert {"id:19", "speaker:1089", "id:ann/001"} <= listed
    assert "speaker:19" not in listed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,speaker\nclip_1,anna\n", ":2 names both"),
        ("name,type\nanna,speaker\n", ":2 .* Start it with a header"),
        ("speaker,note\n,by mail\n", ":2 names no"),
        ("note,speaker\nby mail, 3 May,anna\n", ":2 has 3 cells"),
    ],
)
def test_an_exclusion_file_that_could_mean_two_things_is_refused(tmp_path, content, cause):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(SpeechAssetsError, match=cause):
        read_entries(str(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no file"), ("a".encode("utf-16"), "UTF-16"), (b"J\xfcrgen", ":1")]
)
def test_an_exclusion_file_that_cannot_be_read_stops_the_build(bench, content, cause):
    bench.corpus.fill(1)
    if content:
        (bench.folder / "out.txt").write_bytes(content)
    with pytest.raises(SpeechAssetsError, match=cause):
        bench.set(exclude="out.txt").build()

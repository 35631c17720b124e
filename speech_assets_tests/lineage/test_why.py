import json

import pytest

import speech_assets
from benchmarks.lineage import synthetic_project
from speech_assets.formats.suites import ChecksFailed
from speech_assets_tests.lineage.mixed import MARKUP
from speech_assets_tests.projects import run_in_process


def why(bench, *arguments):
    status, out, err = bench.cli("why", "speech", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def test_a_kept_sample_is_at_the_row_that_why_gives(mixed):
    told = why(mixed, "1-1-0000")
    assert (told["outcome"], told["stage"], told["reason"], told["value"]) == ("kept", None, None, None)
    assert speech_assets.open_release(mixed.release).record(told["file"], told["row"])["text"] == MARKUP
    assert told["origin"].endswith("1-1.trans.txt:1")


def test_a_drop_has_its_measurement_limit_and_setting(mixed):
    told = why(mixed, "3-1-0000")
    assert (told["outcome"], told["stage"], told["reason"]) == ("dropped", "raw_audio", "too_many_tokens")
    assert (told["value"], told["limit"], told["setting"]) == (told["n_tokens"], 300, "max_tokens")
    assert (told["file"], told["row"]) == (None, None)


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ("1-1-0002", ["dropped at selected: duplicate", "kept as 1-1-0000", "`duplicates`"]),
        ("3-1-0000", ["against a limit of 300", "2.00 s at 16,000 Hz", "dropped before the codec"]),
        ("3-1-0002", ["missing_audio", "3-1-0002.flac"]),
        ("4-1-0000", ["excluded", "speaker", "`exclude`"]),
        ("2-1-0000", ["was kept", "test, as in the corpus", "row 0", "audio hash"]),
    ],
)
def test_each_verdict_is_put_in_words(mixed, sample, words):
    _, out, _ = mixed.cli("why", "speech", sample)
    assert [word for word in words if word not in out] == []
    assert "PRIVATE" not in out


def test_votes_and_drawn_splits_are_explained(make_bench):
    bench = make_bench(source={"kind": "common_voice", "path": "cv"}, splits={"test": 0.999})
    (bench.folder / "cv/clips").mkdir(parents=True)
    for name in "ab":
        bench.corpus.add("1-1-0000", seed=ord(name)).rename(bench.folder / f"cv/clips/{name}.flac")
    rows = ["client_id\tpath\tsentence\tup_votes\tdown_votes", "s\ta.flac\tYes\t9\t0", "s\tb.flac\tNo\t0\t0"]
    (bench.folder / "cv/validated.tsv").write_text("\n".join(rows))
    (bench.folder / "more.csv").write_text(f"audio,text,id,speaker\n{bench.corpus.add('2-1-0000')},Hi,c,t\n")
    bench.set(source=[bench.recipe["source"], {"kind": "manifest", "path": "more.csv"}]).build()
    assert "0 up and 0 down votes" in bench.cli("why", "speech", "b.flac")[1]
    assert "test; the corpus gives it none, so `splits` decides" in bench.cli("why", "speech", "c")[1]


def test_a_sample_goes_by_its_file_its_line_and_its_row(mixed):
    shard, path = why(mixed, "1-1-0001")["file"], mixed.corpus.audio("1-1-0001")
    names = [
        path,
        path.name,
        f"1/{path.name}",
        "1-1.trans.txt:2",
        "train:1",
        "TRAIN:1",
        f"{shard}:1",
        " 1-1-0001\n",
    ]
    assert [why(mixed, name)["id"] for name in names] == ["1-1-0001"] * len(names)
    assert "`train` has 2 rows" in mixed.cli("why", "speech", "train:2")[2]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("2-1-000", "did you mean `2-1-0000`"),
        ("a/2-1-000.wav", "did you mean `2-1-0000`"),
        ("it's", "has no input `it's`."),
        ("x" * 5000, "at most 4,096"),
    ],
)
def test_a_miss_is_an_error_with_near_matches(mixed, name, words):
    status, out, err = mixed.cli("why", "speech", name, "--json")
    assert (status, out) == (1, "")
    assert words in err


def test_near_matches_are_found_anywhere_in_a_large_ledger(tmp_path):
    synthetic_project(tmp_path, 300_000)
    for typed, meant in [("00100-004000-0007x", "00100-004000-0007"), ("005999-0049", "00149-005999-0049")]:
        assert f"did you mean `{meant}`" in run_in_process("-C", tmp_path, "why", "speech", typed)[2]


def test_history_follows_a_sample_over_releases(bench):
    first, second, *_ = bench.corpus.fill(6)
    oldest = bench.build().id
    bench.corpus.set_text(first, "OTHER WORDS")
    bench.corpus.remove(second)
    bench.build()
    bench.corpus.set_text(first, "")
    bench.build()
    events = [(event["outcome"], event["reason"], event["changed"]) for event in why(bench, first)["history"]]
    assert events == [("kept", None, []), ("kept", None, ["transcript"]), ("dropped", "empty_text", [])]
    assert f"ask with `--release {oldest}`" in bench.cli("why", "speech", second)[2]
    assert why(bench, second, "--release", oldest[:6])["outcome"] == "kept"


def test_a_build_that_a_gate_stopped_can_be_asked_about(bench):
    bench.set(gates={"min_faults": 1})
    kept, lost = bench.corpus.fill(2)
    assert "has no release yet" in bench.cli("why", "speech", kept)[2]
    bench.corpus.audio(lost).unlink()
    with pytest.raises(ChecksFailed):
        bench.build()
    assert why(bench, lost)["reason"] == "missing_audio"
    assert "a gate stopped the build" in bench.cli("why", "speech", kept)[1]
    assert "the stopped build: 1 of 2" in bench.cli("drops", "speech")[1]

    bench.corpus.add(lost)
    bench.build()
    assert "was not stopped" in bench.cli("drops", "speech", "--release", "attempt")[2]
    bench.corpus.audio(lost).unlink()
    with pytest.raises(ChecksFailed):
        bench.build()
    assert "--release attempt" in bench.cli("why", "speech", lost)[2]
    assert why(bench, lost, "--release", "attempt")["reason"] == "missing_audio"
    assert f"- {lost}  now dropped as missing_audio" in bench.cli("diff", "speech", "latest", "attempt")[1]


def test_python_gets_a_frame(mixed):
    frame = speech_assets.why("speech", "1-1-0002.flac", project=mixed.folder)
    assert frame[["id", "reason"]].values.tolist() == [["1-1-0002", "duplicate"]]

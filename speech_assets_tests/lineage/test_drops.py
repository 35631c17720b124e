import csv
import json

import pyarrow.parquet as pq
import pytest

import speech_assets
from speech_assets_tests.lineage.mixed import FORMULA, MARKUP


def listed(bench, *arguments):
    status, out, err = bench.cli("drops", "speech", "--json", *arguments)
    assert status == 0, err
    return [json.loads(line) for line in out.splitlines()]


def test_json_is_a_why_object_for_each_drop(mixed):
    drops = listed(mixed)
    assert {drop["id"]: drop["reason"] for drop in drops} == mixed.reasons()
    told = json.loads(mixed.cli("why", "speech", drops[0]["id"], "--json")[1])
    assert drops[0].items() <= told.items()


def test_the_summary_counts_samples_and_audio_by_reason(mixed):
    out = mixed.cli("drops", "speech")[1]
    assert "5 of 8 inputs were dropped" in out
    assert "too_many_tokens raw_audio 2 4.0 s" in " ".join(out.split())


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        (["--reason", "Duplicate", "--reason", "excluded"], ["1-1-0002", "4-1-0000"]),
        (["--stage", "selected"], ["1-1-0002"]),
        (["--speaker", "3", "--reason", "too_many_tokens"], ["3-1-0000", "3-1-0001"]),
        (["--reason", "votes"], []),
    ],
)
def test_filters_combine(mixed, arguments, ids):
    assert [drop["id"] for drop in listed(mixed, *arguments)] == ids


def test_a_filter_that_nothing_could_match_is_an_error(mixed):
    assert "did you mean `duplicate`" in mixed.cli("drops", "speech", "--reason", "duplicates")[2]
    assert mixed.cli("drops", "speech", "--partition", "absent")[0] == 1
    assert listed(mixed, "--partition", mixed.ledger()["1-1-0002"]["partition"])


def test_a_formula_stays_text_in_csv_and_is_untouched_in_parquet(mixed, tmp_path):
    for name in ("drops.csv", "drops.parquet"):
        assert "Wrote 5 drops" in mixed.cli("drops", "speech", "-o", tmp_path / name)[1]
    with (tmp_path / "drops.csv").open(newline="") as file:
        texts = {row["id"]: row["text"] for row in csv.DictReader(file)}
    assert (texts["3-1-0001"], texts["3-1-0000"]) == ("'" + FORMULA, MARKUP)
    assert FORMULA in pq.read_table(tmp_path / "drops.parquet")["text"].to_pylist()
    assert ".csv or .parquet" in mixed.cli("drops", "speech", "-o", tmp_path / "drops.xlsx")[2]


def test_python_gets_a_frame(mixed):
    frame = speech_assets.drops("speech", speaker=3, stage="raw_audio", project=mixed.folder)
    assert frame["id"].tolist()[:2] == ["3-1-0000", "3-1-0001"]
    assert set(frame["outcome"]) == {"dropped"}

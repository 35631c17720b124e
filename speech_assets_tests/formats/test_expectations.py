"""Each expectation fails on the damage that it is there for, and then no release appears."""

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from speech_assets.formats import suites
from speech_assets.formats.base import Expectation
from speech_assets.formats.common_voice_encodec import CommonVoiceEncodec
from speech_assets.formats.dac_3cb import Dac3cb
from speech_assets.stages import selected


def put(column, position, value):
    return lambda row: row[column].__setitem__(position, value)


def swap_two_codebooks(row):
    ids = row["input_ids"]
    ids[-2], ids[-3] = ids[-3], ids[-2]


def lose_half_a_frame(row):
    row["input_ids"][row["attention_mask"].index(0) - 1] = 50256


DAMAGE = [
    (Dac3cb, "length_cap", lambda row: row.update(input_ids=[7] * 4096 + row["input_ids"])),
    (Dac3cb, "codebook_ranges", swap_two_codebooks),
    (Dac3cb, "codebook_ranges", put("input_ids", -2, 50259 + 3 * 1024)),
    (Dac3cb, "codebook_ranges", lambda row: row.update(input_ids=None)),
    (Dac3cb, "attention_mask", put("attention_mask", 3, 0)),
    (Dac3cb, "attention_mask", lambda row: row["attention_mask"].pop()),
    (Dac3cb, "labels", put("labels", 0, -100)),
    (Dac3cb, "counts", lambda row: row.update(n_tokens=row["n_tokens"] + 1)),
    (Dac3cb, "counts", lambda row: row.update(n_audio_frames=None)),
    (Dac3cb, "thinned_columns", lambda row: row.update(input_ids_1cb=row["input_ids_2cb"])),
    (Dac3cb, "thinned_columns", put("input_ids_2cb", -2, 7)),
    (Dac3cb, "plain_text", put("input_ids", 1, 50256)),
    (Dac3cb, "prompt", lambda row: row.update(prompt=row["prompt"].replace("c2_", "c3_", 1))),
    (CommonVoiceEncodec, "length_cap", lambda row: row["input_ids"].pop()),
    (CommonVoiceEncodec, "attention_mask", put("attention_mask", -1, 1)),
    (CommonVoiceEncodec, "attention_mask", put("attention_mask", 2, 0)),
    (CommonVoiceEncodec, "codebook_ranges", put("input_ids", 40, 50257 + 1024)),
    (CommonVoiceEncodec, "codebook_ranges", put("input_ids", 40, 13)),
    (CommonVoiceEncodec, "whole_frames", lose_half_a_frame),
    (CommonVoiceEncodec, "labels", put("labels", -1, -100)),
    (CommonVoiceEncodec, "plain_text", put("input_ids", 2, 50256)),
]


def damaged(table, damage):
    rows = table.to_pylist()
    damage(rows[1])
    return pa.Table.from_pylist(rows, table.schema)


def failures(bench):
    with pytest.raises(suites.ChecksFailed) as error:
        bench.build()
    assert bench.store.latest() is None
    assert not list(bench.store.folder.glob("releases/*"))
    return {result.name: result.offenders for result in error.value.results if not result.passed}


def test_every_check_has_a_case():
    wanted = {(output, check) for output in (Dac3cb, CommonVoiceEncodec) for check in output.checks}
    assert {(output, check) for output, check, _ in DAMAGE} == wanted


@pytest.mark.parametrize(("output", "check", "damage"), DAMAGE)
def test_a_damaged_row_is_named(make_bench, make_encodec_bench, monkeypatch, output, check, damage):
    bench = make_bench() if output is Dac3cb else make_encodec_bench(trim=False)
    ids, tokenize = bench.corpus.fill(2), output.tokenize
    monkeypatch.setattr(output, "tokenize", lambda *arguments: damaged(tokenize(*arguments), damage))
    assert failures(bench)[check] == (ids[1],)


def test_shards_are_checked_as_written(bench, monkeypatch):
    ids, write = bench.corpus.fill(2), Dac3cb.write_shard
    monkeypatch.setattr(
        Dac3cb,
        "write_shard",
        lambda self, path, tables: write(self, path, (damaged(t, put("labels", 0, 1)) for t in tables)),
    )
    assert failures(bench) == {"labels": (ids[1],)}


def test_a_row_lost_in_writing_fails(bench, monkeypatch):
    bench.corpus.fill(2)
    write = Dac3cb.write_shard
    monkeypatch.setattr(
        Dac3cb, "write_shard", lambda self, path, tables: write(self, path, (t[:1] for t in tables))
    )
    assert "length_cap" in failures(bench)


def test_an_input_missing_from_the_ledger_fails_the_accounting(bench, monkeypatch):
    bench.corpus.fill(2)
    select = selected.select
    monkeypatch.setattr(selected, "select", lambda *given: msgspec.structs.replace(select(*given), inputs=3))
    assert list(failures(bench)) == ["accounting"]


def test_nan_and_repeats_do_not_pass():
    claims = [Expectation("range", "x", 0, 9), Expectation("keys", "key", unique=True)]
    results = suites.validate(claims, list("abc"), [{"x": [1, np.nan, 2], "key": ["k", "l", "k"]}])
    assert [result.offenders for result in results] == [("b",), ("a", "c")]


def test_claims_that_share_a_validation_each_get_their_own_verdict():
    claims = [Expectation(name, name) for name in "abc"] + [Expectation("d", "a", 0, 1)]
    results = suites.validate(claims, ["x", "y"], [{"a": [0, 1], "b": [0, 1], "c": [1, 0]}])
    assert [result.offenders for result in results] == [("y",), ("y",), ("x",), ()]
    assert results[1].findings == ("b is 1, and should be 0",)

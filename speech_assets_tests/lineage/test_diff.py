import json

from speech_assets.lineage import diff as comparing


def diff(bench, *releases):
    status, out, err = bench.cli("diff", "speech", *releases, "--json")
    assert status == 0, err
    found = json.loads(out)
    return found, {sample["id"]: (sample["change"], sample["cause"]) for sample in found["samples"]}


def test_each_change_to_the_corpus_has_its_cause(bench, monkeypatch):
    ids = bench.set(partition_size=3).corpus.fill(12)
    first = bench.build().id
    assert diff(bench)[0]["counts"] == {"added": 12, "removed": 0, "changed": 0, "dropped": 0}
    bench.corpus.add("10-7-0100")
    bench.corpus.add("10-7-0101", text="")
    bench.corpus.remove(ids[0])
    bench.corpus.add(ids[1], seed=77)
    bench.corpus.set_text(ids[2], "OTHER WORDS")
    bench.corpus.audio(ids[3]).write_bytes(b"not audio")
    second = bench.build().id
    found, causes = diff(bench)
    assert causes == {
        "10-7-0100": ("added", "new in the corpus"),
        "10-7-0101": ("dropped", "new in the corpus, dropped as empty_text"),
        ids[0]: ("removed", "gone from the corpus"),
        ids[1]: ("changed", "new audio"),
        ids[2]: ("changed", "new transcript"),
        ids[3]: ("removed", "now dropped as unreadable_audio"),
    }
    assert (found["before"], found["after"], found["settings"]) == (first, second, [])
    assert found["shards"]["unchanged"] > 0
    assert diff(bench, second, first)[1][ids[3]] == ("added", "no longer dropped as unreadable_audio")
    assert diff(bench, second)[1] == {}
    for rows in (1, 5):  # as a large ledger is compared
        monkeypatch.setattr(comparing, "STRETCH_ROWS", rows)
        assert diff(bench)[0] == found
    assert "1 added, 2 removed, 2 changed" in bench.cli("diff", "speech")[1]
    assert "names no one release" in bench.cli("diff", "speech", "nothing")[2]


def test_a_changed_setting_is_named_with_the_samples_that_it_changed(bench):
    bench.corpus.add("1-1-0000")
    bench.corpus.add("1-1-0001", seconds=2)
    bench.build()
    bench.set(max_tokens=300).build()
    found, causes = diff(bench)
    assert found["settings"] == [{"name": "max_tokens", "before": 4096, "after": 300}]
    assert causes == {"1-1-0001": ("removed", "now dropped as too_many_tokens")}
    bench.set(codebooks=2).build()
    assert diff(bench)[1]["1-1-0000"] == ("changed", "new codebooks")
    assert "codebooks: 3 -> 2" in bench.cli("diff", "speech")[1]

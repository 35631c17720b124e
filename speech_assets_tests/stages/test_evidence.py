"""A refresh skips the listing only when that changes nothing."""

import pytest

from speech_assets.sources.librispeech import LibriSpeech
from speech_assets.stages import evidence
from speech_assets.stages.scan import scan

CHANGES = {
    "transcript": lambda bench: bench.corpus.set_text("10-7-0000", "THIS IS CLIP 10-7-000X"),
    "audio": lambda bench: bench.corpus.audio("10-7-0000").write_bytes(b"other"),
    "audio removed": lambda bench: bench.corpus.audio("10-7-0000").unlink(),
    "audio arrived": lambda bench: bench.corpus.audio("10-7-0009").write_bytes(b"late"),
    "stray audio": lambda bench: bench.corpus.audio("10-7-0008").write_bytes(b"stray"),
    "new speaker": lambda bench: bench.corpus.add("55-1-0001"),
    "partition size": lambda bench: bench.set(partition_size=1),
}


@pytest.fixture
def listings(bench, monkeypatch):
    bench.corpus.fill(3)
    bench.corpus.set_text("10-7-0009", "ITS AUDIO IS MISSING")
    calls, real = [], LibriSpeech.scan
    monkeypatch.setattr(LibriSpeech, "scan", lambda self: calls.append(1) or real(self))
    return calls


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_is_noticed(bench, listings, monkeypatch, change):
    monkeypatch.setattr(evidence, "SETTLING_S", 0)
    first, second = scan(bench.dataset()), scan(bench.dataset())
    assert (len(listings), first.partitions) == (1, second.partitions)
    assert first.token != second.token
    CHANGES[change](bench)
    assert scan(bench.dataset()).partitions != first.partitions


def test_a_table_written_just_before_a_scan_is_read_again(bench, listings, monkeypatch):
    monkeypatch.setattr(evidence, "SETTLING_S", 3600)
    assert scan(bench.dataset()).partitions == scan(bench.dataset()).partitions
    assert len(listings) == 2


def test_a_damaged_listing_is_made_again(bench, listings, monkeypatch):
    monkeypatch.setattr(evidence, "SETTLING_S", 0)
    [partition] = scan(bench.dataset()).partitions
    bench.store.work.path(partition.file).write_bytes(bytes(partition.file.size))
    assert bench.store.work.intact(scan(bench.dataset()).partitions[0].file)

"""Libraries' own reports of the machine's faults become sentences, and too large a batch is halved."""

import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from speech_assets.arrays import from_npy
from speech_assets.audio.waveform import Waveform
from speech_assets.errors import EXPLAINED, explain, explaining
from speech_assets.stages import tasks


def sentence(fault):
    with pytest.raises(EXPLAINED) as failure, explaining():
        fault()
    return explain(failure.value)


def exhaust_torch():
    torch.empty(2**60, dtype=torch.uint8)


def fill_sqlite(folder):
    with closing(sqlite3.connect(folder / "full")) as db:
        db.executescript("PRAGMA max_page_count = 2; CREATE TABLE t AS SELECT zeroblob(100000)")


def test_each_librarys_full_disk_is_named(tmp_path):
    if not Path("/dev/full").exists():
        pytest.skip("there is no /dev/full")
    full = tmp_path / "out"
    for fault in (
        lambda: fill_sqlite(tmp_path),
        lambda: pq.write_table(pa.table({"a": [1]}), full),
        lambda: duckdb.connect().execute(f"COPY (SELECT 1) TO '{full}' (FORMAT parquet, USE_TMP_FILE false)"),
    ):
        full.unlink(missing_ok=True)
        full.symlink_to("/dev/full")
        assert "No space left on device" in sentence(fault)


def test_each_librarys_lack_of_memory_is_named():
    def exhaust_duckdb():
        duckdb.connect(config={"memory_limit": "1MB"}).execute("SELECT list(range) FROM range(10000000)")

    for fault in (exhaust_torch, exhaust_duckdb, lambda: np.empty(2**60, np.uint8)):
        assert "ran out of memory" in sentence(fault)


def test_a_bug_keeps_its_traceback_and_a_url_loses_its_secrets():
    with pytest.raises(KeyError), explaining():
        {}["key"]
    said = explain(OSError("redis://:hunter2@host/0 and https://host/file?signature=hunter2 failed"))
    assert said == "redis://host/0 and https://host/file failed"


def test_a_batch_that_does_not_fit_is_retried_smaller_until_one_clip_does_not():
    def encode(room):
        codec = SimpleNamespace(encode=lambda batch: exhaust_torch() if len(batch) > room else list(batch))
        codec.spec = SimpleNamespace(sample_rate=8000)
        clips = [tasks.Held(str(n), Waveform(np.full(1, n, np.float32), 8000)) for n in range(7)]
        model = SimpleNamespace(load=lambda device: codec)
        return [from_npy(content)[0] for content in tasks.encode((model, clips), "cpu")]

    assert encode(room=2) == list(range(7))
    assert "ran out of memory" in sentence(lambda: encode(room=0))

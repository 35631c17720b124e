import errno
import io
import itertools
import time
from pathlib import Path

import pytest

from speech_assets import blobs
from speech_assets.store.cache import Cache
from speech_assets.store.index import Index

ENTRIES = {f"key{n}": bytes([n]) * (100 + n) for n in range(5)}


def open_cache(folder, index="index", settings="settings"):
    return Cache.of(folder, Index(folder / index), "things", settings)


@pytest.fixture
def cache(tmp_path):
    cache = open_cache(tmp_path)
    with cache.writing():
        for key, value in ENTRIES.items():
            cache.put(key, value)
    return cache


def test_entries_share_a_pack_and_another_machine_finds_them(cache, tmp_path):
    assert len(list(cache.folder.iterdir())) == 1
    assert dict(open_cache(tmp_path, index="other").read([*ENTRIES, "absent"])) == ENTRIES


def test_other_settings_see_nothing(cache, tmp_path):
    assert not dict(open_cache(tmp_path, settings="other").read(ENTRIES))


def test_a_located_entry_is_a_byte_range(cache):
    assert {key: blobs.read(blob) for key, blob in cache.locate(ENTRIES).items()} == ENTRIES


def test_no_flipped_byte_gives_a_wrong_value(cache):
    [pack] = cache.folder.iterdir()
    whole = pack.read_bytes()
    for position in range(0, len(whole), 3):
        pack.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        assert dict(cache.read(ENTRIES)).items() <= ENTRIES.items()


def test_finished_work_is_kept_when_the_rest_fails(tmp_path):
    cache = open_cache(tmp_path)
    with pytest.raises(ZeroDivisionError), cache.writing():
        cache.put("done", b"value")
        raise ZeroDivisionError
    assert dict(open_cache(tmp_path).read(["done"])) == {"done": b"value"}


def test_a_failed_read_is_an_error_and_not_a_miss(cache, monkeypatch):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if next(reads) == last:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    [pack] = cache.folder.iterdir()
    content = pack.read_bytes()
    monkeypatch.setattr(Path, "open", lambda *_: Failing(content))
    for last in range(2 * len(ENTRIES)):  # noqa: B007
        reads = itertools.count()
        with pytest.raises(OSError, match="Input/output error"):
            dict(cache.read(ENTRIES))


def test_a_pack_written_over_its_damaged_twin_is_found(cache, tmp_path):
    [pack] = cache.folder.iterdir()
    pack.write_bytes(pack.read_bytes().replace(b"key", b"kex"))
    other = open_cache(tmp_path, index="other")
    assert not dict(other.read(ENTRIES))
    with other.writing():
        for key, value in ENTRIES.items():
            other.put(key, value)
    assert dict(other.read(ENTRIES)) == ENTRIES


def test_work_is_written_out_on_the_way_so_that_a_kill_loses_little(tmp_path, monkeypatch):
    cache, start = open_cache(tmp_path), time.monotonic()
    cache.put("early", b"value")
    monkeypatch.setattr(time, "monotonic", lambda: start + 45)
    cache.put("late", b"value")
    assert len(dict(open_cache(tmp_path).read(["early", "late"]))) == 2


def test_no_flipped_byte_of_the_index_gives_a_wrong_answer(cache, tmp_path):
    index = Index(tmp_path / "index")
    index.remember("question", str, lambda: "answer")
    whole = index.path.read_bytes()
    for position in [n for n, byte in enumerate(whole) if byte or n < 100][::3]:
        index.path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        assert index.remember("question", str, lambda: "answer") == "answer"
        assert dict(cache.read(ENTRIES)).items() <= ENTRIES.items()

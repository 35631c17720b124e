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

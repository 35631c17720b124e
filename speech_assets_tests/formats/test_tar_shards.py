import io
import tarfile

import pyarrow as pa
import pytest
import webdataset
from hypothesis import example, given, settings
from hypothesis import strategies as st

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import tar_shards
from speech_assets.formats.tar_shards import KEY, read_samples, read_tar, sample_key, write_samples, write_tar

IDS = st.text("ab._%/2E~é\n", max_size=5) | st.text(max_size=300)
SAMPLES = st.dictionaries(
    IDS.map(sample_key),
    st.dictionaries(st.sampled_from(["txt", "sem.npy", "jpg"]), st.binary(max_size=1100), min_size=1),
    min_size=1,
    max_size=4,
)


@pytest.mark.parametrize("sample_id", ["1272-128104-0000", "common_voice_en_123", "000000012", "grüße"])
def test_a_fit_id_is_its_own_key(sample_id):
    assert sample_key(sample_id) == sample_id


@settings(derandomize=True, deadline=None)
@given(st.sets(IDS, max_size=30))
@example({"a.b", "a%2Eb", "a_b", "a/b", "../a", "", "__a__", "%5F_a__", "x" * 300, "x" * 301})
def test_keys_are_distinct_and_safe_as_file_names(ids):
    keys = {sample_key(sample_id) for sample_id in ids}
    assert len(keys) == len(ids)
    for key in keys:
        assert 0 < len(key.encode()) <= tar_shards.LONGEST_KEY_BYTES
        assert not set(key) & set("./\\\0\n:") and not key.startswith("__")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SAMPLES)
def test_a_shard_has_the_bytes_that_tarfile_writes_and_webdataset_reads_it(tmp_path_factory, samples):
    path = tmp_path_factory.mktemp("tar") / "shard.tar"
    write_tar(path, [tar_shards.to_table([sample]) for sample in samples.items()])

    expected = io.BytesIO()
    with tarfile.open(fileobj=expected, mode="w", encoding="utf-8") as tar:
        for key, members in samples.items():
            for ending, content in members.items():
                member = tarfile.TarInfo(f"{key}.{ending}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    assert path.read_bytes() == expected.getvalue()
    assert list(read_samples(path)) == list(samples.items())
    theirs = webdataset.WebDataset(str(path), shardshuffle=False)
    assert {s[KEY]: {k: v for k, v in s.items() if not k.startswith("__")} for s in theirs} == samples


def test_tables_show_missing_repeated_and_stray_members(tmp_path):
    path = tmp_path / "shard.tar"
    write_samples(path, [("a", {"txt": b"1"}), ("a", {"txt": b"2", "png": b""})])
    [table] = read_tar(path, ["txt", "jpg"])
    assert table.to_pydict() == {
        KEY: ["a", "a"],
        "txt": [b"1", b"2"],
        "jpg": [None, None],
        "png": [None, b""],
    }


def test_a_large_shard_is_read_in_several_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(tar_shards, "TABLE_BYTES", 2000)
    table = pa.table({KEY: list("abcde"), "txt": ["é" * 300] * 4 + [None], "bin": [b"\0"] * 5})
    write_tar(tmp_path / "shard.tar", [table])
    tables = list(read_tar(tmp_path / "shard.tar", ["txt"]))
    assert [len(part) for part in tables] == [2, 2, 1]
    assert pa.concat_tables(tables).cast(table.schema) == table


def test_a_cut_shard_is_an_error_that_names_it(tmp_path):
    path = tmp_path / "shard.tar"
    write_samples(path, [(key, {"txt": b"x" * 600}) for key in "ab"])
    path.write_bytes(path.read_bytes()[:1536])
    with pytest.raises(SpeechAssetsError, match=r"shard\.tar is damaged"):
        list(read_samples(path))

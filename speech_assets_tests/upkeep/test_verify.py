import json
import shutil

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from speech_assets.store import files
from speech_assets.store.datasets import ReleaseFile, read_manifest
from speech_assets_tests.projects import run_in_process


@pytest.fixture
def built(bench):
    bench.corpus.fill(3)
    bench.build()
    return bench


def failures(status, out, err):
    found = {check["name"]: check for check in json.loads(out)["checks"] if not check["passed"]}
    assert status == bool(found), err
    return found


def test_a_whole_release_passes_where_it_is_and_as_a_copy(built, tmp_path):
    status, out, _ = built.cli("verify", "speech")
    assert status == 0
    assert "ok      codebook_ranges" in out
    assert not failures(
        *run_in_process("verify", shutil.copytree(built.release, tmp_path / "copy"), "--json")
    )


@pytest.mark.parametrize("name", ["data/*.parquet", "tokenizer/tokenizer.json", "README.md"])
@pytest.mark.parametrize("content", [b"other", None])
def test_a_changed_or_missing_file_is_named_and_the_next_build_mends_it(built, name, content):
    [path] = built.release.glob(name)
    path.unlink() if content is None else path.write_bytes(content)
    [finding] = failures(*built.cli("verify", "speech", "--json"))["checksums"]["findings"]
    assert path.name in finding
    built.build()
    assert built.encoded == 0
    assert not failures(*built.cli("verify", "speech", "--json"))


def test_a_stray_shard_and_a_damaged_ledger_fail(built):
    (built.release / "data/train-stray.parquet").write_bytes(b"")
    built.store.ledger_path(built.release.name).write_bytes(b"")
    assert failures(*built.cli("verify", "speech", "--json")).keys() == {"checksums", "lineage"}


def test_expectations_catch_what_matching_checksums_do_not(built, tmp_path):
    copy = shutil.copytree(built.release, tmp_path / "copy")
    manifest = read_manifest(copy)
    [name] = manifest.shards
    table = pq.read_table(copy / name)
    pq.write_table(
        table.set_column(8, "n_tokens", pa.array([1, *table["n_tokens"].to_pylist()[1:]])), copy / name
    )
    shard = ReleaseFile(files.checksum(copy / name), (copy / name).stat().st_size, "train", 3)
    files.write_json(
        copy / "release.json", msgspec.structs.replace(manifest, files={**manifest.files, name: shard})
    )
    found = failures(*run_in_process("verify", copy, "--json"))
    assert {check: found[check]["offenders"] for check in found} == {"counts": [f"{name}:0"]}

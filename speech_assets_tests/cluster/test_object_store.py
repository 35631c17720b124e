"""A build whose corpus and store are on S3."""

import itertools

import pytest

from speech_assets import open_release
from speech_assets.errors import SpeechAssetsError
from speech_assets.stages import partitioned, scan
from speech_assets.stages.layouts import Splits
from speech_assets.store import files
from speech_assets_tests.projects import Workbench, assert_whole, run_command
from speech_assets_tests.servers import S3_SECRET, free_port, s3_environment

pytestmark = pytest.mark.cluster


def upload(bench):
    for path in bench.corpus.folder.rglob("*.*"):
        files.copy(path, bench.remote / str(path.relative_to(bench.corpus.folder)))


@pytest.fixture
def remote(make_plain_bench, bucket):
    bench = make_plain_bench(partition_size=3, source={"kind": "librispeech", "path": bucket / "corpus"})
    bench.data_dir, bench.remote = str(bucket / "data"), bucket / "corpus"
    bench.ids = bench.set().corpus.fill(5)
    upload(bench)
    return bench


def test_the_bytes_are_a_local_builds_and_a_refresh_encodes_only_what_is_new(remote, tmp_path):
    first = remote.build()
    assert (remote.build().id, remote.encoded) == (first.id, 0)
    remote.corpus.add("40-1-0000")
    remote.corpus.add("40-1-0001").unlink()
    upload(remote)
    assert (remote.build().dropped, remote.encoded) == ({"missing_audio": 1}, 1)

    source = {"kind": "librispeech", "path": remote.corpus.folder}
    local = Workbench(tmp_path / "local", **{**remote.recipe, "source": source})
    local.build()
    assert remote.release_bytes() == local.release_bytes()
    assert remote.cli("why", "speech", "40-1-0001")[0] == 0
    status, _, complaint = remote.cli("decode", "speech", "40-1-0000", "-o", tmp_path / "heard.wav")
    assert status == 0, complaint


def test_a_build_cut_off_at_any_upload_leaves_a_whole_release(remote, monkeypatch):
    old = remote.build()
    remote.corpus.set_text(remote.ids[0], "OTHER WORDS")
    upload(remote)

    def cutting(function):
        def cut(source, target, **options):
            if "/work/" not in str(target) and next(writes) >= last:
                raise ConnectionResetError
            function(source, target, **options)

        return cut

    monkeypatch.setattr(files, "commit", cutting(files.commit))
    monkeypatch.setattr(files, "link", cutting(files.link))
    for last in itertools.count():  # noqa: B007
        writes = itertools.count()
        try:
            remote.build()
            break
        except ConnectionResetError:
            assert assert_whole(remote.store) == old.id
    assert last >= 3
    assert assert_whole(remote.store) != old.id


def test_an_object_that_changes_and_changes_back_is_never_taken_for_the_other(remote):
    key = remote.remote / str(remote.corpus.audio(remote.ids[0]).relative_to(remote.corpus.folder))
    dataset = remote.dataset()
    partition = scan.scan(dataset).partitions[0]
    files.copy(remote.corpus.audio(remote.ids[1]), key)
    with pytest.raises(SpeechAssetsError, match="changed during the build"):
        partitioned.materialize(dataset, Splits.stages, partition)
    upload(remote)
    assert remote.build().dropped == {}


def test_a_release_is_pushed_between_stores_and_to_a_folder(remote, bucket, tmp_path):
    remote.build()
    for target in (bucket / "pushed", tmp_path / "pushed"):
        assert remote.cli("push", "speech", target)[0] == 0
        assert {
            name: (target / name).read_bytes() for name in remote.release_bytes()
        } == remote.release_bytes()
        assert "0 files uploaded" in remote.cli("push", "speech", target)[1]


def test_a_release_there_is_verified_read_and_outlives_gc(remote):
    old = remote.build()
    remote.corpus.remove(remote.ids[0])
    (remote.remote / str(remote.corpus.audio(remote.ids[0]).relative_to(remote.corpus.folder))).unlink()
    upload(remote)
    latest = remote.build()
    assert remote.cli("estimate", "speech")[0] == 0
    assert "2 cache entries" in remote.cli("gc", "--yes")[1]
    assert not remote.store.release_path(old.id).exists()
    assert "nothing to remove" in remote.cli("gc")[1]
    assert remote.cli("verify", "speech")[:1] == (0,)
    assert (remote.build().id, remote.encoded) == (latest.id, 0)
    release = open_release("speech", project=remote.folder)
    assert len(release.dataset("train")) == len(list(release.iterable())) == 4


def test_a_store_that_is_down_fails_the_build_in_a_sentence(remote, monkeypatch):
    for name, value in {**s3_environment(free_port()), "AWS_MAX_ATTEMPTS": "1"}.items():
        monkeypatch.setenv(name, value)
    done = run_command("-C", remote.folder, "build")
    assert done.returncode == 1
    assert "Could not connect" in done.stderr
    assert "Traceback" not in done.stderr
    assert S3_SECRET not in done.stderr

"""Pushes to a folder, and to an fsspec store that has no rename."""

import itertools
import json
import uuid

import msgspec
import pytest

from speech_assets import open_release
from speech_assets.errors import SpeechAssetsError
from speech_assets.project import Project
from speech_assets.publishing.push import push
from speech_assets.store import files
from speech_assets.store.datasets import ReleaseFile, read_manifest
from speech_assets.targets import Target


@pytest.fixture(params=["folder", "store"])
def target(request, tmp_path):
    return tmp_path / "out" if request.param == "folder" else files.location(f"memory://{uuid.uuid4().hex}")


def send(built, manifest, target):
    return push(Project(built.folder), built.name, Target(url=str(target)), manifest.id)


def contents(folder):
    start = len(str(folder)) + 1
    return {str(path)[start:]: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_target_becomes_the_release_and_keeps_files_of_its_own(built, target):
    files.write(target / "data" / "theirs.parquet", b"theirs")
    send(built, built.old, target)
    pushed = send(built, built.new, target)
    assert (pushed.uploaded, pushed.removed) == (len(built.changed), len(built.stale))
    assert contents(target) == {"data/theirs.parquet": b"theirs", **built.release_bytes()}
    assert open_release(str(target)).id == built.new.id
    assert send(built, built.new, target).uploaded == 0


def test_a_push_cut_off_at_any_write_leaves_no_false_release_and_resumes(built, target, monkeypatch):
    def cutting(function):
        def cut(*arguments, **options):
            if next(writes) >= last:
                raise OSError("The line broke")
            function(*arguments, **options)

        return cut

    for last in itertools.count():
        send(built, built.old, target)
        writes = itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(files, "commit", cutting(files.commit))
            patch.setattr(files, "move", cutting(files.move))
            try:
                send(built, built.new, target)
                break
            except OSError:
                pass
        if manifest := read_manifest(target):
            assert all(files.checksum(target / name) == file.sha256 for name, file in manifest.files.items())
        sent = []
        with monkeypatch.context() as patch:
            patch.setattr(files, "copy", lambda *pair, copy=files.copy, to=sent: to.append(copy(*pair)))
            send(built, built.new, target)
        assert len(sent) == max(0, len(built.changed) - last)
        assert contents(target) == built.release_bytes()
    assert last > 2 * len(built.changed)


@pytest.mark.parametrize("pushed_before", [False, True])
def test_a_card_that_someone_wrote_or_edited_is_not_replaced(built, target, pushed_before):
    if pushed_before:
        send(built, built.old, target)
    files.write(target / "README.md", b"My own words")
    before = contents(target)
    with pytest.raises(SpeechAssetsError, match=r"holds README\.md"):
        send(built, built.new, target)
    assert contents(target) == before


def test_a_manifest_at_the_target_cannot_make_a_push_delete_outside_it(built, tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes(b"theirs")
    named = dict.fromkeys(
        ["../outside", str(outside), "link/outside"], ReleaseFile(files.checksum(outside), 6)
    )
    files.write_json(tmp_path / "out" / "release.json", msgspec.structs.replace(built.old, files=named))
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    assert send(built, built.new, tmp_path / "out").removed == 0
    assert outside.exists()


def test_the_store_itself_is_no_target(built):
    with pytest.raises(SpeechAssetsError, match="which builds keep"):
        send(built, built.new, built.store.release_path(built.old.id))


def test_a_rehearsal_and_a_damaged_release_are_refused(make_plain_bench, tmp_path):
    bench = make_plain_bench()
    bench.corpus.fill(1)
    [shard] = bench.build().shards
    (bench.release / shard).write_bytes(b"damaged")
    status, _, err = bench.cli("push", "speech", tmp_path / "out")
    assert (status, "is missing or damaged" in err) == (1, True)
    assert read_manifest(tmp_path / "out") is None

    bench.set(weights="untrained").build()
    status, _, err = bench.cli("push", "speech", tmp_path / "out")
    assert (status, "is a rehearsal" in err) == (1, True)


def test_publish_to_pushes_with_the_build_and_tries_again_after_a_failure(make_plain_bench, tmp_path):
    bench = make_plain_bench(publish_to=tmp_path / "out")
    bench.corpus.fill(2)
    files.write(tmp_path / "out" / "README.md", b"in the way")
    status, _, err = bench.cli("build")
    assert (status, "The release is built, but was not pushed" in err) == (1, True)

    (tmp_path / "out" / "README.md").unlink()
    assert bench.cli("build")[0] == 0
    assert contents(tmp_path / "out") == bench.release_bytes()

    status, out, _ = bench.set(publish_to="second").cli("build", "--json")
    assert not json.loads(out)["speech"]["changed"]
    assert contents(bench.folder / "second") == bench.release_bytes()


@pytest.mark.parametrize(
    "typed", ["me/set", "hf://me/set", "hf://datasets/me/set", "https://huggingface.co/datasets/me/set/"]
)
def test_a_repository_may_be_typed_in_any_usual_way(typed):
    assert Target(url=typed).repository == "me/set"


@pytest.mark.parametrize("url", ["s3://key:hunter2@bucket/x", "s3://key:hun/ter2@b", "az://c/x?sig=hunter2"])
def test_a_url_with_a_secret_is_refused_without_being_quoted(bench, url):
    for settings in ({"publish_to": url}, {"publish_to": None, "source": {"kind": "folder", "path": url}}):
        status, _, err = bench.set(**settings).cli("push", "speech")
        assert (status, "no password or token" in err, "ter2" in err) == (1, True, False)

"""The real client, against a Hub on loopback."""

import json

import pytest
from huggingface_hub import DatasetCard, constants, get_session

from speech_assets.formats.hub_terms import hub_language, hub_license
from speech_assets.publishing import hub as pushing
from speech_assets_tests.publishing.hub_server import REPOSITORY, SIGNATURE, TOKEN, Hub, refuse

pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=:DeprecationWarning")  # in the client


@pytest.fixture
def hub(built, monkeypatch):
    hub = Hub()
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    downloads = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)

    def nowhere_else(request):
        assert str(request.url).startswith(f"{hub.url}/")

    hooks = get_session().event_hooks
    monkeypatch.setitem(hooks, "request", [nowhere_else, *hooks["request"]])
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    yield hub
    hub.server.shutdown()


def push(built, manifest, *options):
    status, out, err = built.cli("push", "speech", REPOSITORY, "--release", manifest.id, "--json", *options)
    assert TOKEN not in out + err
    assert SIGNATURE not in out + err
    return err if status else json.loads(out)


def test_a_push_makes_a_private_repository_with_the_release_under_its_tag(built, hub):
    pushed = push(built, built.new)
    assert (hub.private, pushed["public"], pushed["uploaded"]) == (True, False, len(built.new.files))
    assert hub.tags == {built.new.id: hub.head}
    assert hub.files == {".gitattributes": hub.files[".gitattributes"], **built.release_bytes()}

    head = hub.head
    assert (push(built, built.new)["uploaded"], hub.head) == (0, head)


def test_a_later_release_sends_what_changed_and_removes_only_its_own_stale_files(built, hub):
    push(built, built.old)
    theirs = {"data/theirs.parquet": b"theirs", "LICENSE": b"terms"}
    hub.commit(hub.files | theirs)
    hub.uploads.clear()

    pushed = push(built, built.new)

    assert (pushed["uploaded"], pushed["removed"]) == (len(built.changed), len(built.stale))
    assert set(hub.uploads) == {built.new.files[n].sha256 for n in built.changed & built.new.shards.keys()}
    assert hub.files == {".gitattributes": hub.files[".gitattributes"], **theirs, **built.release_bytes()}
    assert built.stale <= hub.commits[hub.tags[built.old.id]].keys()


def test_a_stale_name_that_someone_else_has_rewritten_is_left(built, hub):
    push(built, built.old)
    hub.commit(hub.files | dict.fromkeys(built.stale, b"theirs"))
    assert push(built, built.new)["removed"] == 0
    assert built.stale <= hub.files.keys()


def test_an_interrupted_push_changes_nothing_and_sends_no_shard_twice(built, hub, monkeypatch):
    monkeypatch.setattr(pushing, "BATCH_BYTES", 1)
    hub.before = lambda endpoint: endpoint == "upload" and hub.uploads and refuse(400, "The line broke")
    assert "The line broke" in push(built, built.new)
    assert (list(hub.files), len(hub.uploads), hub.tags) == ([".gitattributes"], 1, {})

    hub.before = lambda endpoint: None
    push(built, built.new)
    assert sorted(hub.uploads) == sorted(file.sha256 for file in built.new.shards.values())


def test_a_push_that_stopped_before_its_tag_is_tagged_by_the_next(built, hub):
    hub.before = lambda endpoint: endpoint == "tag" and refuse(400, "The line broke")
    push(built, built.new)
    hub.before = lambda endpoint: None
    assert push(built, built.new)["uploaded"] == 0
    assert hub.tags == {built.new.id: hub.head}


def test_a_public_repository_takes_a_push_only_when_told(built, hub):
    hub.make(private=False)
    assert "is public" in push(built, built.new)
    assert not hub.uploads
    assert push(built, built.new, "--public")["public"]


def test_a_written_card_is_not_replaced_but_the_hubs_blank_one_is(built, hub):
    hub.make(files={"README.md": b"---\nlicense: mit\n---\n# My own words\n"})
    assert "holds README.md" in push(built, built.new)
    hub.commit({"README.md": b"---\nlicense: mit\n---\n"})
    push(built, built.new)
    assert hub.files == built.release_bytes()


def test_a_commit_made_meanwhile_is_not_written_over(built, hub):
    hub.before = lambda endpoint: endpoint == "batch" and hub.commit({"README.md": b"theirs"})
    assert "push again" in push(built, built.new)
    assert hub.files == {"README.md": b"theirs"}


def test_a_file_that_the_repository_ignores_fails_every_push(built, hub):
    hub.make(files={".gitignore": min(built.new.shards).encode()})
    assert ".gitignore" in push(built, built.new)
    assert ".gitignore" in push(built, built.new)
    assert not hub.tags


def test_a_wrong_token_is_explained(built, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_another_dummy")
    assert "set HF_TOKEN" in push(built, built.new)


def test_the_clients_card_reader_finds_the_sources_licence_and_every_shard(built):
    data = DatasetCard.load(built.release / "README.md").data
    assert (data.license, data.language) == ("cc-by-4.0", ["en"])
    patterns = [files["path"] for config in data["configs"] for files in config["data_files"]]
    named = {str(path.relative_to(built.release)) for p in patterns for path in built.release.glob(p)}
    assert named == built.new.shards.keys()


def test_licences_and_languages_as_people_type_them_become_the_hubs():
    typed = ["CC BY-NC-SA 4.0", "CC0", "Apache 2.0", " MIT", "LDC User Agreement", "cc-by-9.0"]
    assert list(map(hub_license, typed)) == [
        "cc-by-nc-sa-4.0",
        "cc0-1.0",
        "apache-2.0",
        "mit",
        *["other"] * 2,
    ]
    assert list(map(hub_language, ["zh-CN", "pt_BR", "EN", "my corpus"])) == ["zh", "pt", "en", None]

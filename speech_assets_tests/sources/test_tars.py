import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech_assets import blobs
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Archive
from speech_assets.sources import tars
from speech_assets_tests.sources.corpora import tar, write

THREE = {f"{key}.{ending}": key.encode() * 700 for key in "abc" for ending in ("wav", "json")}


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    path = tmp_path_factory.mktemp("tars") / "t.tar"

    def groups(data):
        path.write_bytes(data)
        return [
            (group.key, group.damage or {ending: blobs.read(blob) for ending, blob in group.members.items()})
            for group in tars.walk_tar(Archive("t.tar", str(path)))
        ]

    return groups


@given(
    st.dictionaries(st.text("aé語 =", min_size=1, max_size=150), st.binary(max_size=1100), max_size=4),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_whatever_tarfile_writes_is_found(walk, bodies, tar_format):
    data = tar({f"./v1.0/{key}.ref.NPY": body for key, body in bodies.items()}, tar_format)
    assert walk(data) == [(f"v1.0/{key}", {"ref.npy": body}) for key, body in bodies.items()]


def test_a_ustar_prefix_is_part_of_the_name(walk):
    assert walk(tar({f"{'d' * 120}/a.wav": b"x"}, tarfile.USTAR_FORMAT)) == [
        (f"{'d' * 120}/a", {"wav": b"x"})
    ]


def test_members_need_not_be_adjacent_and_a_repeat_is_a_new_group(walk):
    groups = walk(tar([("a.wav", "1"), ("b.wav", "2"), ("a.txt", "3")]) + tar({"a.wav": "4"}))
    assert groups == [("a", {"wav": b"1", "txt": b"3"}), ("b", {"wav": b"2"}), ("a", {"wav": b"4"})]


def test_links_and_hidden_files_are_passed_over_and_names_are_only_names(walk):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name in ("link.wav", "d/._a.wav", "README", "../../up.wav", "/root.wav", "\udcff.wav"):
            info = tarfile.TarInfo(name)
            if name == "link.wav":
                info.type, info.linkname = tarfile.SYMTYPE, "elsewhere" * 20
            archive.addfile(info)
    assert walk(buffer.getvalue()) == [(key, {"wav": b""}) for key in ("../../up", "root", "\\xff")]


def test_a_tar_cut_anywhere_keeps_only_whole_members_and_records_the_damage(walk):
    data = tar(THREE)
    for size in range(0, len(data.rstrip(b"\0")) + 300, 211):
        *groups, (_, damage) = walk(data[:size])
        assert damage.reason == "truncated_archive"
        assert all(body == THREE[f"{key}.{end}"] for key, members in groups for end, body in members.items())
    groups = walk(data[: data.rindex(b"ccc")])
    assert [(key, isinstance(found, dict)) for key, found in groups] == [
        ("a", True),
        ("b", True),
        ("c", False),
    ]


def test_a_damaged_header_is_not_taken_for_the_end(walk):
    data = tar(THREE, tarfile.GNU_FORMAT)
    start = data.index(b"c.wav")
    for damaged in (data.replace(b"c.wav", b"d.wav"), data[:start] + bytes(512) + data[start + 512 :]):
        assert [key for key, _ in walk(damaged)] == ["a", "b", "t.tar:damaged"]


def test_bodies_are_not_read(tmp_path):
    info = tarfile.TarInfo("huge.wav")
    info.size = 1 << 36
    with (tmp_path / "t.tar").open("wb") as file:  # a sparse file
        file.write(info.tobuf(tarfile.GNU_FORMAT))
        file.seek(info.size, io.SEEK_CUR)
        file.write(tar({"next.txt": "hello"}))
    groups = tars.walk_tar(Archive("t.tar", str(tmp_path / "t.tar")))
    assert next(groups).members["wav"].size == 1 << 36
    assert next(groups).read("txt", 99) == b"hello"


def test_limits_are_enforced(walk, monkeypatch):
    [(_, damage)] = walk(tar({"n" * tars.MAX_HEADER_BYTES + ".wav": "x"}))
    assert "over 65,536 bytes" in damage.detail
    monkeypatch.setattr(tars, "MAX_MEMBERS", 5)
    with pytest.raises(SpeechAssetsError, match="more than 5 members"):
        walk(tar(THREE))


def test_a_compressed_tar_is_refused_unless_it_was_unpacked(tmp_path):
    with pytest.raises(SpeechAssetsError, match="decompress"):
        tars.list_tars(str(write(tmp_path, {"a.tar.gz": ""})))
    assert [archive.name for archive in tars.list_tars(str(write(tmp_path, {"a.tar": ""})))] == ["a.tar"]

import pytest

from speech_assets import blobs
from speech_assets.errors import SpeechAssetsError
from speech_assets.sources.captions import Captions
from speech_assets.sources.recognize import recognize
from speech_assets_tests.sources.corpora import WAV, parquet, read, reasons, tar, write


def url(name):
    return f"https://images.invalid/{name}.jpg"


def download(pairs, failed=(), packed=True):
    """One shard as img2dataset writes it. Each image's bytes are its URL."""
    log, files = [], {}
    for position, (caption, address) in enumerate(pairs):
        key = f"{position:09d}"
        status, error = ("failed_to_download", "HTTP Error 404") if position in failed else ("success", None)
        log.append({"caption": caption, "url": address, "key": key, "status": status, "error_message": error})
        if position not in failed:
            files |= {f"{key}.jpg": address, f"{key}.txt": caption, f"{key}.json": log[-1] | {"width": 256}}
    shard = {"00000.tar": tar(files)} if packed else {f"00000/{name}": data for name, data in files.items()}
    return shard | {"00000.parquet": parquet(log), "00000_stats.json": {"count": len(log)}}


PAIRS = [("a dog", url("dog")), ("a cat", url("cat")), ('a " cow', url("cow"))]


@pytest.mark.parametrize("packed", [True, False])
def test_every_download_is_a_sample(tmp_path, packed):
    samples = read(**recognize(write(tmp_path, download(PAIRS, failed={1}, packed=packed))))
    dog, cat, cow = sorted(samples, key=lambda sample: sample.id)
    assert (dog.id, dog.text, dog.audio, dog.drop, cow.drop) == ("000000000", "a dog", None, None, None)
    assert blobs.read(dog.image).decode() == url("dog")
    assert dog.extra == {"url": url("dog"), "width": 256}
    assert (cat.text, cat.drop.reason) == ("a cat", "missing_image")
    assert "failed_to_download: HTTP Error 404" in cat.drop.detail


def test_files_that_disagree_with_the_log_are_dropped(tmp_path):
    write(tmp_path, download(PAIRS, packed=False) | {"00000/000000000.txt": "a horse"})
    for path in [*tmp_path.glob("00000/000000001.*"), tmp_path / "00000/000000002.jpg"]:
        path.unlink()
    expected = {"000000000": "caption_mismatch", "000000001": "missing_member", "000000002": "missing_image"}
    assert reasons(read("captions", tmp_path)) == expected


def test_the_log_accounts_for_what_a_cut_or_lost_tar_held(tmp_path):
    files = download(PAIRS)
    write(
        tmp_path,
        files | {"00000.tar": files["00000.tar"][: files["00000.tar"].index(url("cat").encode()) + 1]},
    )
    assert [s.drop and s.drop.reason for s in read("captions", tmp_path)] == [
        None,
        *["truncated_archive"] * 2,
    ]
    (tmp_path / "00000.tar").unlink()
    assert [s.drop.reason for s in read("captions", tmp_path)] == ["missing_member"] * 3


def test_a_list_is_joined_by_url_whatever_the_keys(tmp_path):
    listed = [*PAIRS, ("a hound", url("dog")), ("an owl", url("owl")), ("no", "address")]
    write(tmp_path, {"list.tsv": "".join(f"{caption}\t{address}\n" for caption, address in listed)})
    write(tmp_path / "one", download(PAIRS, failed={1}))
    write(tmp_path / "two", download(PAIRS[::-1], failed={1}, packed=False))
    one, two = (
        read("captions", tmp_path / "list.tsv", images=str(tmp_path / name)) for name in ("one", "two")
    )
    assert reasons(one) == reasons(two) == reasons(read(**recognize(tmp_path / "list.tsv")))
    expected = [None, "missing_image", None, "caption_mismatch", "missing_image", "bad_row"]
    assert list(reasons(one).values()) == expected
    assert blobs.read(one[0].image) == blobs.read(two[0].image) == url("dog").encode()
    assert "HTTP Error 404" in one[1].drop.detail
    with pytest.raises(SpeechAssetsError, match="`images`"):
        read("captions", tmp_path / "list.tsv")


def test_speech_is_found_by_id(tmp_path):
    write(tmp_path / "images", download(PAIRS))
    write(tmp_path / "speech", {"00000/000000001.wav": WAV})
    samples = read("captions", tmp_path / "images", speech=str(tmp_path / "speech"))
    assert [s.audio and blobs.read(s.audio.blob) for s in samples] == [None, WAV, None]


def test_a_manifest_names_images_and_perhaps_speech(tmp_path):
    table = "Caption;Image;Audio\na dog;i\\dog.png;dog.wav\na cat;i/cat.png;\na kitten;i/cat.png;\n"
    write(tmp_path, {"m.csv": table, "i/dog.png": "x", "dog.wav": WAV})
    dog, cat, kitten = read(**recognize(tmp_path))
    assert (dog.id, dog.image.path, blobs.read(dog.audio.blob)) == ("dog", f"{tmp_path}/i/dog.png", WAV)
    assert (cat.audio, cat.drop, cat.image) == (None, None, kitten.image)
    assert cat.id != kitten.id


def test_real_captions_join_to_their_images(shared_data, tmp_path):
    [table] = shared_data.glob("cc3m/*.tsv")
    pairs = [line.split("\t") for line in table.read_text().splitlines()]
    samples = read("captions", table, images=str(write(tmp_path, download(pairs[:99:-1]))))
    assert [s.text for s in samples] == [caption for caption, _ in pairs]
    assert list(reasons(samples).values()) == ["missing_image"] * 100 + [None] * 400
    assert all(blobs.read(s.image).decode() == s.extra["url"] for s in samples[100:])


def test_a_change_to_a_tars_log_alone_changes_the_listing(tmp_path):
    source = Captions(path=str(write(tmp_path, download(PAIRS))))
    before = list(source.scan())
    write(tmp_path, {"00000.parquet": download([*PAIRS, ("late", url("late"))], failed={3})["00000.parquet"]})
    assert list(source.scan()) != before

"""Builds that synthesize their speech, and the fault gate's view of images."""

import io

import datasets
import numpy as np
import pytest
import webdataset
from PIL import Image

from speech_assets import SpeechAssetsError, open_release
from speech_assets.audio.decode import decode
from speech_assets.audio.resample import resample
from speech_assets.audio.transcribe import TranscriptCheck
from speech_assets.audio.write import to_flac
from speech_assets.formats.suites import ChecksFailed
from speech_assets.sample import Audio
from speech_assets.stages.clips import speech_cache
from speech_assets_tests.albums import picture
from speech_assets_tests.audio.synthesis.server import Reply, speech_server
from speech_assets_tests.projects import tone
from speech_assets_tests.sources.corpora import write

WHISPER = {"model": "openai/whisper-tiny", "language": "en"}
LONG = " of a picture, in enough words to fill a few frames"


@pytest.fixture
def server():
    with speech_server() as server:
        yield server


def served(album, url, engine="openai"):
    write(album.folder, {"narrator.flac": to_flac(tone(0, 1))})
    voices = {
        "openai": {"model": "tts-1", "voices": ["alloy"]},
        "cosyvoice": {"voices": [{"prompt_wav": "narrator.flac", "prompt_text": "A tone."}]},
    }
    return album.set(
        synthesis={"engine": engine, "url": url, "retries": 0, "concurrency": 1, **voices[engine]}
    )


def asked(server):
    return [request.fields.get("input") or request.fields["tts_text"] for request in server.requests]


def test_real_captions_become_speech_that_whisper_hears_under_the_same_key(album, shared_data):
    lines = (shared_data / "cc3m" / "Validation_GCC-1.1.0-Validation.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines[6:9] + lines[3:4]]
    write(album.folder, {"captions.tsv": "".join(f"{caption}\t{url}\n" for caption, url in sorted(rows))})
    del album.recipe["synthesis"]
    album.download(rows, failed={3})
    manifest = album.set(source={"kind": "captions", "path": "captions.tsv", "images": "download"}).build()
    assert (manifest.kept, manifest.dropped) == (3, {"missing_image": 1})

    ledger, release, check = album.ledger(), open_release(album.release), TranscriptCheck(**WHISPER)
    streamed = list(webdataset.WebDataset(list(map(str, album.shards)), shardshuffle=False).decode("pil"))
    loaded = {row["__key__"]: row for row in datasets.load_dataset(str(album.release), split="train")}
    assert sorted(sample["txt"] for sample in streamed) == sorted(caption for caption, _ in rows[:3])
    assert len(loaded) == 3
    speech = {}
    for sample in streamed:
        key = sample["__key__"]
        assert ledger[key]["voice"].startswith("piper/en_US-")
        [blob] = speech_cache(album.dataset()).locate([ledger[key]["speech_key"]]).values()
        clip = speech[sample["txt"]] = decode(Audio(blob), 30)
        assert check.verdict(sample["txt"], check.hear(clip, "cpu")) is None
        [codes] = release.encoder.model.load("cpu").encode([resample(clip, 24_000)])
        drawn = Image.open(io.BytesIO(picture([row[0] for row in rows].index(sample["txt"]))))
        for read in (sample, loaded[key]):
            assert np.array_equal(release.codes(read), codes)
            assert (read["txt"], read["jpg"].size, read["jpg"].mode) == (sample["txt"], (256, 256), "RGB")
            assert read["jpg"].getpixel((128, 128)) == pytest.approx(drawn.getpixel((160, 120)), abs=8)
    card = (album.release / "README.md").read_text()
    assert "All of the captions were spoken by a synthesizer (`piper`)" in card
    assert "has not been checked" in card

    (first, _), (second, _), *_ = rows
    write(
        album.folder, {f"speech/{n:09}.flac": to_flac(speech[text]) for n, text in [(0, first), (2, second)]}
    )
    album.set(source={"kind": "captions", "path": "download", "speech": "speech"}, transcript_check=WHISPER)
    album.build()
    assert album.reasons() == {"000000002": "transcript_mismatch", "000000003": "missing_image"}
    assert "beach" in album.ledger()["000000002"]["detail"]


@pytest.mark.parametrize("engine", ["cosyvoice", "openai"])
def test_a_dead_server_fails_the_run_and_nothing_is_spoken_twice(album, engine):
    for name in "abc":
        album.add(name, name * 30 + LONG[: 9 * len(album.lines)], seconds=None)
    with speech_server() as first:
        served(album, first.url, engine)
        first.on_request = lambda request: len(first.requests) > 1 and first.script.append(Reply(503))
        with pytest.raises(SpeechAssetsError, match="503"):
            album.build()
    with pytest.raises(SpeechAssetsError, match=f"127.0.0.1:{first.server_port}"):
        album.build()
    assert album.store.latest() is None
    assert not album.store.attempt.exists()

    with speech_server() as second:
        manifest = served(album, second.url, engine).build()
    assert (manifest.kept, manifest.dropped) == (3, {})
    assert sorted(asked(first)[:1] + asked(second)) == [line["caption"].strip() for line in album.lines]
    assert album.ledger()["a"]["voice"].startswith(f"{engine}/")
    assert not any(b"127.0.0.1" in content for content in album.release_bytes().values())

    album.add("again", album.lines[0]["caption"], seconds=None)
    assert album.set(partition_size=1, image_size=32).build().kept == 4  # and the server is gone
    assert album.encoded == 0


def test_a_refused_caption_is_a_drop_and_a_bad_image_is_never_spoken(album, server):
    album.add("a", "refused" + LONG, seconds=None)
    album.add("b", "spoken" + LONG, seconds=None)
    album.add("c", "unseen" + LONG, b"not an image", seconds=None)
    server.script.append(Reply(422, b"too rude"))
    served(album, server.url).build()
    assert album.reasons() == {"a": "synthesis_failed", "c": "unreadable_image"}
    assert asked(server) == ["refused" + LONG, "spoken" + LONG]


def test_gc_keeps_speech_unless_it_opted_out_or_is_asked_for(album, server):
    for name in "abc":
        album.add(name, name + LONG, seconds=None)
    served(album, server.url).build()
    (album.folder / "out.txt").write_text("a")
    album.set(exclude="out.txt", filters={"speaker": {"one_of": ["nobody"]}}, gates={"max_shrink_share": 1})
    album.lines[1]["speaker"] = "nobody"
    album.add("d", "d" + LONG, seconds=None)
    album.build()
    assert "1 unused clips of synthesized speech stay" in album.cli("gc", "--yes")[1]
    assert "1 cache entries" in album.cli("gc", "--speech")[1]
    album.set(exclude=None, filters={}).build()
    assert sorted(caption[0] for caption in asked(server)) == list("aabcd")


def test_the_users_own_speech_is_used_instead(album, server):
    album.add("column", seconds=1.0)
    album.add("folder", seconds=None)
    album.add("unspoken", "unspoken" + LONG, seconds=None)
    write(album.folder, {"speech/folder.flac": to_flac(tone(7, 2.0))})
    served(album, server.url).set(source=album.recipe["source"] | {"speech": "speech"}).build()
    found = {name: (row["voice"], row["duration_s"]) for name, row in album.ledger().items()}
    assert (found["column"], found["folder"]) == ((None, 1.0), (None, 2.0))
    assert asked(server) == ["unspoken" + LONG]
    assert "**Synthetic speech.** 1 of the captions" in (album.release / "README.md").read_text()


def test_the_same_speech_is_a_duplicate_only_with_the_same_image(album, server):
    for name, seed in {"a": 1, "b": 2, "c": 1}.items():
        album.add(name, "one caption" + LONG, picture(seed), seconds=None)
    served(album, server.url).build()
    assert album.reasons() == {"c": "duplicate"}
    assert (len(server.requests), album.encoded) == (1, 1)


def test_absent_images_are_faults(album):
    album.add("present")
    for number in range(10):
        album.add(f"absent{number}", seconds=None).unlink()
    with pytest.raises(ChecksFailed, match=r"10 of 11 inputs were lost to faults \(10 missing_image\)"):
        album.build()


def test_downloads_recorded_as_failed_are_no_faults(album, server):
    rows = [(f"caption {n}{LONG}", f"https://synthetic.invalid/{n}.jpg") for n in range(23)]
    served(album, server.url).download(rows[:13], failed=range(1, 13))
    assert album.build().dropped == {"missing_image": 12}

    write(album.folder, {"captions.tsv": "".join(f"{caption}\t{url}\n" for caption, url in rows)})
    album.set(source={"kind": "captions", "path": "captions.tsv", "images": "download"})
    with pytest.raises(ChecksFailed, match=r"10 of 23 inputs .* No download in `images` has this URL"):
        album.build()

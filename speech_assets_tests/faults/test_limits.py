"""Goes past each limit in docs/limits.md, in a process with a cap on memory and time."""

import gzip
import io
import re
import resource
import struct
import sys
import tarfile
from pathlib import Path

import psutil
import pytest
from PIL import Image
from pydantic import TypeAdapter

from speech_assets.audio.decode import decode
from speech_assets.audio.synthesis import Synthesizer
from speech_assets.codecs import CODECS, CodecConfig
from speech_assets.codecs.weights import read_config
from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import images
from speech_assets.lineage.lookup import look_up
from speech_assets.project import Project
from speech_assets.publishing.hub import push_to_hub
from speech_assets.publishing.outgoing import Outgoing
from speech_assets.release import open_release
from speech_assets.sample import Audio, Blob, Rejected
from speech_assets.sources import tables, tars
from speech_assets.sources.exclusions import read_entries
from speech_assets.stages.screening import unfit_text
from speech_assets.store.datasets import Manifest
from speech_assets_tests.audio.synthesis.server import Reply, speech_server
from speech_assets_tests.faults.forks import forked
from speech_assets_tests.sources.corpora import WAV, jsonl, parquet, read, tar, write

pytestmark = pytest.mark.faults

MEMORY_BYTES = 1 << 30
PROCESSOR_S = 30
VAST = 8 << 30
"""Far more than the cap on memory. A file of this size is sparse."""


def file(folder, name, content=b"", size=None):
    path = write(folder, {name: content}) / name
    if size:
        with path.open("ab") as opened:
            opened.truncate(size)
    return path


def bomb(folder, name, start, piece):
    """A small gzip file that unpacks to more than the cap on memory."""
    member = gzip.compress(piece * ((1 << 24) // len(piece)))
    return file(folder, name, gzip.compress(start) + member * 128)


def recipe(folder, settings="", name="speech"):
    text = f"datasets:\n  {name}: {{preset: dac_3cb, source: {{kind: folder, path: .}}, {settings}}}"
    return Project(file(folder, "speech_assets.yaml", text).parent).recipe(name)


def manifest(folder, name, content):
    file(folder, "a.wav", WAV)
    return read("manifest", file(folder, name, content))


def wav(folder, rate, n_bytes):
    shape = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    header = b"RIFF" + struct.pack("<I", n_bytes + 36) + b"WAVEfmt " + shape + b"data"
    return file(folder, "a.wav", header + struct.pack("<I", n_bytes) + b"\1" * 800, n_bytes + 44)


def vast_member(folder, name, before, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = VAST - 512, kind
    start = tar(before, tarfile.GNU_FORMAT)[:1024] + member.tobuf(tarfile.GNU_FORMAT)
    return file(folder, "a.tar", start, VAST + len(start) + 1024)


def speak(text, *replies, **settings):
    with speech_server() as server:
        server.script = list(replies)
        settings = (
            settings
            if "engine" in settings
            else {"engine": "openai", "model": "m", "voices": ["a"], **settings}
        )
        synthesizer = TypeAdapter(Synthesizer).validate_python({"url": server.url, "retries": 0, **settings})
        synthesizer.speak(text, "a")


def aliases(folder):
    levels = ["&a0 [x, x]", *(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(40))]
    recipe(folder, f"extra_columns: [{', '.join(levels)}]")


def keys(folder):
    recipe(folder, f"filters: {{{', '.join(f'k{n}: 0' for n in range(10_001))}}}")


def codebook(folder):
    file(folder, "model.safetensors")
    file(folder, "config.json", {"model_type": "dac", "codebook_size": 2**30})
    config, family = CodecConfig("dac", str(folder)), CODECS.load("dac")
    family.describe(config, family.locate(config))


def row_group(folder):
    tables.MAX_ROW_GROUP_BYTES = 1000  # a real one would take minutes to write
    return read("huggingface", file(folder, "a.parquet", parquet([{"audio": WAV, "text": "x"}])))


def members(folder):
    tars.MAX_MEMBERS = 1000  # a real one would take gigabytes
    return read("webdataset", file(folder, "a.tar", tar({f"{n}.txt": "x" for n in range(1001)})))


def prompt(folder):
    voice = {"prompt_wav": str(wav(folder, 16_000, 3 << 30)), "prompt_text": "x"}
    speak("a", engine="cosyvoice", voices=[voice])


def pixels(folder):
    Image.new("1", (13_000, 13_000)).save(buffer := io.BytesIO(), "PNG")
    images.decode(buffer.getvalue(), 256, images.USUAL_PIXEL_LIMIT)


def latent(folder):
    return read("latent_tars", vast_member(folder, "a.npy", {"a.json": {"text": "x"}}))


def hub_files(folder):
    listed = dict.fromkeys(map(str, range(25_000)))
    sys.modules[push_to_hub.__module__].HfApi = None  # the refusal comes before any request
    push_to_hub(Outgoing(folder, Manifest(1, {}, {}, "", {}, 0, 0, {}, 0, listed)), "owner/name", False)


ROW = {"audio": "a.wav", "text": "x"}
# Each case raises, or gives a drop or samples. The pattern is looked for in what came of it.
CASES = {
    "The recipe file": (lambda f: Project(file(f, "speech_assets.yaml", size=VAST).parent), "limit of 1 MiB"),
    "Values in the recipe, with aliases written out": (aliases, "limit of 1,000,000 values"),
    "Keys in a mapping of the recipe": (keys, "over 10,000 keys"),
    "Nesting in the recipe": (lambda f: recipe(f, "seed: " + "[" * 500_000), "nested too deeply"),
    "A dataset's name": (lambda f: recipe(f, name="a" * 65), "a dataset's name is"),
    "`partition_size`": (lambda f: recipe(f, "partition_size: 100001"), "100000"),
    "`max_duration_s`": (lambda f: recipe(f, "max_duration_s: 3601"), "3600"),
    "Entries in the `exclude` file": (
        lambda f: read_entries(str(bomb(f, "a.txt.gz", b"", b"a\n"))),
        "limit of 1,000,000 entries",
    ),
    "A line of the `exclude` file": (
        lambda f: read_entries(str(file(f, "a.txt", "a" * 100_001))),
        "longer than 100,000",
    ),
    "A model's or tokenizer's JSON file": (
        lambda f: read_config(file(f, "config.json", size=VAST)),
        "268,435,456 bytes",
    ),
    "Entries in a codebook": (codebook, "limit is 32,768"),
    "A line, after decompression": (
        lambda f: read("manifest", bomb(f, "a.csv.gz", b"audio,text\n", b"a")),
        "a.csv.gz:2 is longer than 16,777,216",
    ),
    "A JSON file that is one array": (
        lambda f: read("manifest", bomb(f, "a.json.gz", b"[\n", b"{},\n")),
        "more than 268,435,456",
    ),
    "Columns": (
        lambda f: manifest(f, "a.csv", "audio,text," + ",".join(map(str, range(500_000)))),
        "limit is 4,096",
    ),
    "Lines above the header": (lambda f: manifest(f, "a.csv", "title\n" * 21 + "audio,text\n"), "`audio`"),
    "Lines in a quoted cell": (
        lambda f: f"{len(manifest(f, 'a.csv', OPEN_QUOTE))} samples",
        "^20001 samples",
    ),
    "Nesting in a record": (
        lambda f: manifest(f, "a.jsonl", jsonl([ROW]) + b'{"a":' * 1_000_000),
        "bad_row.*more than 32 deep",
    ),
    "A path in a table": (
        lambda f: manifest(f, "a.jsonl", jsonl([{**ROW, "audio": "a/" * 4_000_000}])),
        "bad_row.*4,096 characters",
    ),
    "A segment's start": (
        lambda f: manifest(f, "a.jsonl", jsonl([{**ROW, "offset": 10**7, "duration": 1}])),
        "bad_row.*segment must start",
    ),
    "A Parquet row group": (row_group, "row group over the limit"),
    "A text or JSON file beside a clip or in a tar": (
        lambda f: read("folder", write(file(f, "a.txt", size=VAST).parent, {"a.wav": WAV})),
        "bad_row.*16,777,216 bytes",
    ),
    "Members of a tar": (members, "more than 1,000 members"),
    "A tar's long name or pax header": (
        lambda f: read("webdataset", vast_member(f, "a", {"b.txt": "x"}, tarfile.XHDTYPE)),
        "truncated_archive.*65,536 bytes",
    ),
    "Nesting of folders": (lambda f: read("folder", write(f, {"a/" * 200 + "a.wav": WAV})), "than 32 deep"),
    "A transcript": (lambda f: unfit_text("a " * 8_000_000), "bad_row.*limit is 100,000"),
    "A clip's length": (
        lambda f: decode(Audio(Blob(str(wav(f, 16_000, 3 << 30)))), 600),
        "too_long.*limit is 600 s",
    ),
    "A sample rate": (lambda f: decode(Audio(Blob(str(wav(f, 1, 800)))), 600), "unreadable_audio.*768000 Hz"),
    "An image file": (
        lambda f: images.read(Blob(str(file(f, "a.jpg", size=VAST)))),
        "image_too_large.*536,870,912",
    ),
    "An image's pixels": (pixels, "image_too_large.*89,478,485"),
    "A stored latent": (latent, "bad_latent.*more than an hour's"),
    "A text to speak": (lambda f: speak("a " * 1001), "too_long.*2,000 at most"),
    "A server's reply": (lambda f: speak("a", Reply(body=bytes(65 << 20))), "more than 64 MiB"),
    "A server's time for one attempt": (
        lambda f: speak("a", Reply(body=bytes(1 << 20), pause_s=0.1), timeout_s=0.5),
        r"0\.5 s",
    ),
    "A CosyVoice prompt": (
        prompt,
        "limit is 30 s",
    ),
    "A manifest, history or lineage record": (
        lambda f: open_release(file(f, "release.json", size=VAST).parent),
        "limit is 268,435,456",
    ),
    "Files in a push to the Hub": (hub_files, "fewer than 25,000"),
    "A name given to `why` or `decode`": (lambda f: look_up(None, "a" * 4097), "at most 4,096"),
}
OPEN_QUOTE = 'audio,text\na.wav,"open\n' + "a.wav,x\n" * 19_999 + 'a.wav,shut"\n'


def attempt(row, folder):
    """Writes what came of the case into the folder."""
    memory = psutil.Process().memory_info().data + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    seconds = round(sum(psutil.Process().cpu_times()[:2])) + PROCESSOR_S
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    try:
        found = CASES[row][0](folder / "input")
        outcome = [sample.drop for sample in found] if isinstance(found, list) else found
    except Rejected as rejection:
        outcome = rejection.drop
    except SpeechAssetsError as error:
        outcome = error
    (folder / "outcome").write_text(str(outcome))


@pytest.mark.parametrize("row", CASES)
def test_input_past_a_limit_is_refused_within_the_caps(row, tmp_path):
    with forked(attempt, row, tmp_path) as process:
        process.join(240)
        assert process.exitcode == 0
    outcome = (tmp_path / "outcome").read_text()
    assert re.search(CASES[row][1], outcome), outcome[:1000]
    assert len(outcome) < 2000


def test_the_page_and_the_cases_name_the_same_limits():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    assert set(re.findall(r"^\| (.+?) \|", page, re.MULTILINE)) - {"Input"} == CASES.keys()

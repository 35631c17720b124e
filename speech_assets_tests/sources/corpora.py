"""Tiny synthetic corpora in every layout."""

import gzip
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

from speech_assets.audio.waveform import Waveform
from speech_assets.audio.write import to_wav
from speech_assets.sample import Archive
from speech_assets.sources import SOURCES
from speech_assets_tests.audio.files import noise

TEXTS = {"7-11-0": 'She said, "go".', "7-11-1": "naïve café", "7-11-2": "third"}
AUDIO = {clip: to_wav(Waveform(noise(800, seed=n)[0], 8000)) for n, clip in enumerate(TEXTS)}
WAV = AUDIO["7-11-0"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder


def as_bytes(content):
    if isinstance(content, dict):
        content = json.dumps(content)
    return content.encode() if isinstance(content, str) else content


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def tar(members, tar_format=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tar_format) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data := as_bytes(content)), 1.5
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def parquet(records, **options):
    pq.write_table(pa.Table.from_pylist(records), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def read(kind, path, **settings):
    """Every sample of a source, with its archives unpacked."""
    source = SOURCES.load(kind)(path=path if isinstance(path, list | None) else str(path), **settings)
    items = list(source.scan())
    return [s for item in items for s in (source.unpack(item) if isinstance(item, Archive) else [item])]


def reasons(samples):
    return {sample.id: sample.drop and sample.drop.reason for sample in samples}


def recording(name, source, channels=(0,), duration=10.0, kind="file"):
    sources = [{"type": kind, "channels": list(channels), "source": source}]
    return {"id": name, "sources": sources, "duration": duration}


def supervision(name, recording_id, start=0.0, duration=10.0, **fields):
    return {"id": name, "recording_id": recording_id, "start": start, "duration": duration, **fields}


def layouts(clips):
    """For each kind of source, the files of a corpus that lists these clips in this order."""
    texts = [(clip, TEXTS[clip]) for clip in clips]

    def audio(pattern):
        return {pattern.format(clip): AUDIO[clip] for clip in clips}

    def lines(pattern):
        return "".join(pattern.format(*pair) + "\n" for pair in texts)

    sidecars = {f"{clip}.txt": text for clip, text in texts}
    return {
        "librispeech": {"7/11/7-11.trans.txt": lines("{} {}"), **audio("7/11/{}.flac")},
        "common_voice": {
            "validated.tsv": "path\tsentence\tup_votes\tdown_votes\n" + lines("{}.mp3\t{}\t3\t0"),
            **audio("clips/{}.mp3"),
        },
        "manifest": {
            "list.jsonl": jsonl({"audio": f"w/{clip}.wav", "text": text} for clip, text in texts),
            **audio("w/{}.wav"),
        },
        "folder": sidecars | audio("{}.wav"),
        "ljspeech": {"metadata.csv": lines("{0}|raw|{1}"), **audio("wavs/{}.wav")},
        "lhotse": {
            "recordings.jsonl": jsonl(recording(clip, f"w/{clip}.wav", duration=0.1) for clip in clips),
            "supervisions.jsonl.gz": gzip.compress(
                jsonl(supervision(c, c, 0, 0.1, text=t) for c, t in texts)
            ),
            **audio("w/{}.wav"),
        },
        "huggingface": {
            "data/a.parquet": parquet(
                [{"audio": {"bytes": AUDIO[c], "path": f"{c}.wav"}, "text": t} for c, t in texts]
            )
        },
        "webdataset": {"shards/a.tar": tar(sidecars | audio("{}.wav"))},
        "captions": {
            "00000.tar": tar(sidecars | audio("{}.wav") | {f"{clip}.jpg": b"image" for clip in clips})
        },
    }

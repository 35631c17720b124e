"""What workers do. Each task takes its input and a device, and returns bytes for the cache."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash

from speech_assets import blobs
from speech_assets.arrays import to_npy
from speech_assets.audio.resample import resample
from speech_assets.audio.synthesis import Synthesizer
from speech_assets.audio.transcribe import TranscriptCheck
from speech_assets.audio.waveform import Waveform
from speech_assets.codecs import CODECS, Codec, CodecConfig, CodecFamily, CodecSpec, Weights
from speech_assets.errors import out_of_memory, source_changed
from speech_assets.recipe import LONGEST_CLIP_S
from speech_assets.sample import Audio, Drop, Rejected
from speech_assets.store.files import fingerprint


class Measurement(msgspec.Struct, frozen=True):
    """What decoding a clip showed. A clip that could be decoded has its hash even if it is dropped."""

    audio_hash: str | None = None
    sample_rate: int = 0
    n_samples: int = 0
    speech: tuple[int, int] = (0, 0)
    drop: Drop | None = None


class Seen(NamedTuple):
    """A source file, and its stamp at the scan."""

    path: str
    stamp: str | None

    def confirm(self) -> None:
        """What was read from the file is stored under the stamp, so it must have come from that version."""
        blobs.forget_listings()
        if blobs.stamp(self.path) != self.stamp:
            raise source_changed(self.path)


class Measure(NamedTuple):
    clips: dict[str, Audio]
    files: set[Seen]
    max_duration_s: float
    trim_margin_s: float | None
    """None does not trim."""


class Clip(NamedTuple):
    """Audio that has been measured."""

    key: str
    audio: Audio
    audio_hash: str
    start: int
    end: int
    duration_s: float

    @property
    def is_segment(self) -> bool:
        return self.audio.start_s > 0

    def waveform(self) -> Waveform:
        """The trimmed samples, which are certain to be the ones that were measured."""
        from speech_assets.audio.decode import decode

        try:
            whole = decode(self.audio, LONGEST_CLIP_S)
        except Rejected:
            whole = None
        if whole is None or audio_hash(whole) != self.audio_hash:
            raise source_changed(self.audio.blob.path)
        return Waveform(whole.samples[self.start : self.end], whole.rate)


class Held(NamedTuple):
    """Audio that is in memory, to be encoded as a `Clip` is."""

    key: str
    content: Waveform
    is_segment: bool = False

    @property
    def duration_s(self) -> float:
        return self.content.duration_s

    def waveform(self) -> Waveform:
        return self.content


class Model(NamedTuple):
    """A codec, named so that a worker can load it."""

    config: CodecConfig
    weights: Weights
    digest: str

    @classmethod
    def locate(cls, config: CodecConfig, checksum: Callable[[Path], str | None]) -> "Model":
        weights = CODECS.load(config.name).locate(config)
        checksums = [checksum(Path(file)) for file in weights.files]
        return cls(config, weights, fingerprint(weights.untrained and config.model, checksums))

    @property
    def family(self) -> CodecFamily:
        return CODECS.load(self.config.name)

    @property
    def n_bytes(self) -> int:
        return sum(Path(file).stat().st_size for file in self.weights.files)

    def describe(self, device: str) -> CodecSpec:
        return self.family.describe(self.config, self.weights)

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def load(self, device: str) -> Codec:
        return self.family.load(self.config, self.weights, device)


def audio_hash(waveform: Waveform) -> str:
    return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(waveform.samples).data, seed=waveform.rate)


def measure(task: Measure, device: str) -> dict[str, bytes]:
    found = {key: msgspec.msgpack.encode(_measure(audio, task)) for key, audio in task.clips.items()}
    for file in task.files:
        file.confirm()
    return found


def _measure(audio: Audio, task: Measure) -> Measurement:
    from speech_assets.audio.decode import decode
    from speech_assets.audio.trim import speech_span

    found = Measurement()
    try:
        waveform = decode(audio, task.max_duration_s)
        length = len(waveform.samples)
        found = Measurement(audio_hash(waveform), waveform.rate, length, (0, length))
        if task.trim_margin_s is not None:
            start, end = speech_span(waveform, task.trim_margin_s)
            found = msgspec.structs.replace(found, speech=(int(start), int(end)))
    except Rejected as rejection:
        return msgspec.structs.replace(found, drop=rejection.drop)
    return found


def speak(task: tuple[Synthesizer, str, str, str], device: str) -> bytes | Drop:
    from speech_assets.audio.write import to_flac

    synthesizer, _, text, voice = task
    try:
        return to_flac(synthesizer.speak(text, voice))
    except Rejected as rejection:
        return rejection.drop


def hear(task: tuple[TranscriptCheck, Clip], device: str) -> bytes:
    check, clip = task
    return check.hear(clip.waveform(), device).encode()


def decode(task: tuple[Model, Sequence[np.ndarray]], device: str) -> list[np.ndarray]:
    model, encodings = task
    return [model.load(device).decode(encoding) for encoding in encodings]


def encode(task: tuple[Model, Sequence[Clip | Held]], device: str) -> list[bytes]:
    model, clips = task
    codec = model.load(device)

    def prepare(clip: Clip | Held) -> np.ndarray:
        return resample(clip.waveform(), codec.spec.sample_rate)

    if device == "cpu":
        waveforms = list(map(prepare, clips))
    else:  # the cores are free to keep a GPU fed
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
            waveforms = list(threads.map(prepare, clips))
    return [to_npy(encoding) for encoding in _within_memory(codec, waveforms)]


def _within_memory(codec: Codec, waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A batch that does not fit is retried in halves."""
    try:
        return codec.encode(waveforms)
    except Exception as error:
        if len(waveforms) == 1 or not out_of_memory(error):
            raise
    half = len(waveforms) // 2  # outside the handler, whose traceback holds the batch's tensors
    return _within_memory(codec, waveforms[:half]) + _within_memory(codec, waveforms[half:])

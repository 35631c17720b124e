"""Turns an `Audio` into a `Waveform`, or says why it cannot be one."""

import math
from contextlib import closing

import numpy as np

from speech_assets.audio import spool
from speech_assets.audio.recording import Recording, unreadable
from speech_assets.audio.waveform import Waveform
from speech_assets.sample import Audio, Drop, Rejected

OVERSHOOT_S = 0.5
"""How far a segment may run past the end of its recording. Manifests round their times."""
_SILENCE = 2.0**-16  # half a step of 16-bit audio
_MAX_PEAK = 2.0**16  # louder floats are not sound, and overflow in a model
_FOREVER_S = 1e7


def decode(audio: Audio, max_duration_s: float) -> Waveform:
    """The audio as mono at its own rate.

    Raises `Rejected` if the audio is unfit, having decoded no more than `max_duration_s` of the clip.
    An error in reading the file is the machine's fault, and passes through.
    """
    if audio.duration_s is not None and audio.duration_s > max_duration_s:
        raise _too_long(audio.duration_s, max_duration_s)
    with closing(Recording(audio.blob)) as recording:
        rate = recording.rate
        start = round(min(audio.start_s, _FOREVER_S) * rate)
        limit = math.floor(min(max_duration_s, _FOREVER_S) * rate + 1e-6)
        if audio.duration_s is None:
            samples = _to_the_end(audio, recording, start, limit, max_duration_s)
        else:
            samples = _segment(audio, recording, start, round(min(audio.duration_s, _FOREVER_S) * rate))
    _check_signal(samples)
    return Waveform(samples, rate)


def _to_the_end(audio: Audio, recording: Recording, start: int, limit: int, limit_s: float) -> np.ndarray:
    if recording.missing_bytes:
        raise _truncated(f"The file ends {recording.missing_bytes:,} bytes before its header says it should.")
    declared = recording.declared_length - start
    if recording.exact and declared > limit:
        raise _too_long(declared / recording.rate, limit_s)
    samples = _read(audio, recording, start, limit + 1)
    if len(samples) > limit:
        raise _too_long(max(declared, len(samples)) / recording.rate, limit_s)
    slack = 0 if recording.exact else recording.rate // 10  # other containers round their length
    if recording.lossless and len(samples) < declared - slack:
        found_s, declared_s = len(samples) / recording.rate, declared / recording.rate
        raise _truncated(f"The audio ends after {found_s:.2f} s of the {declared_s:.2f} s in its header.")
    return samples


def _segment(audio: Audio, recording: Recording, start: int, length: int) -> np.ndarray:
    samples = _read(audio, recording, start, length)
    if len(samples) < length:
        cut_off = recording.missing_bytes or (
            recording.exact and start + len(samples) < recording.declared_length
        )
        if cut_off or not len(samples) or length - len(samples) > OVERSHOOT_S * recording.rate:
            span = f"{start / recording.rate:.2f} to {(start + length) / recording.rate:.2f} s"
            raise _truncated(f"The recording ends before the segment from {span} does.")
    return samples


def _read(audio: Audio, recording: Recording, start: int, length: int) -> np.ndarray:
    """`length` samples from `start`, or as many as there are."""
    if start and not recording.exact:
        return spool.read(audio.blob, audio.channel, start, length)
    blocks, n_read = [np.empty(0, np.float32)], 0
    for block in recording.blocks(audio.channel, start):
        blocks.append(block[: length - n_read])
        n_read += len(block)
        if n_read >= length:
            break
    return np.concatenate(blocks)


def _check_signal(samples: np.ndarray) -> None:
    if not len(samples):
        raise Rejected(Drop("empty_audio", "The audio holds no samples."))
    low, high = float(samples.min()), float(samples.max())
    if not math.isfinite(high - low):
        raise Rejected(Drop("non_finite", "The audio holds NaN or infinite samples."))
    if max(high, -low) > _MAX_PEAK:
        raise unreadable(f"The samples reach {max(high, -low):.3g} times full scale.")
    if high - low < _SILENCE:
        raise Rejected(Drop("silent", "The audio is pure silence."))


def _too_long(duration_s: float, limit_s: float) -> Rejected:
    detail = f"The clip lasts {duration_s:.2f} s, and the limit is {limit_s:g} s."
    return Rejected(Drop("too_long", detail, value=duration_s, limit=limit_s, setting="max_duration_s"))


def _truncated(detail: str) -> Rejected:
    return Rejected(Drop("truncated_audio", detail))

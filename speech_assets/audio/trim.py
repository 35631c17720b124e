"""Finds where speech starts and ends, with Silero's voice activity detector."""

import functools
import importlib.metadata
from typing import Any

import numpy as np

from speech_assets.audio.resample import resample
from speech_assets.audio.waveform import Waveform
from speech_assets.sample import Drop, Rejected

_RATE = 16_000
_FRAME, _CONTEXT = 512, 64  # the model hears 32 ms at a time, after the last 4 ms of the frame before
_FRAMES_PER_CALL = 512
_ONSET, _RELEASE = 0.5, 0.35  # Silero's thresholds: speech reaches the first and lasts while over the second
_MIN_FRAMES = 3  # a click is shorter than this, and a one-syllable word is longer


def speech_span(waveform: Waveform, margin_s: float) -> tuple[int, int]:
    """The first sample of speech and the one after its last, widened by a margin. Pauses stay inside."""
    probabilities = _speech_probabilities(resample(waveform, _RATE))
    runs = np.flatnonzero(np.diff(probabilities >= _RELEASE, prepend=False, append=False)).reshape(-1, 2)
    speech = [(a, b) for a, b in runs.tolist() if b - a >= _MIN_FRAMES and probabilities[a:b].max() >= _ONSET]
    if not speech:
        raise Rejected(Drop("no_speech", "No speech was found in the audio.", setting="trim"))
    start_s = speech[0][0] * _FRAME / _RATE - margin_s
    end_s = speech[-1][1] * _FRAME / _RATE + margin_s
    return max(0, round(start_s * waveform.rate)), min(len(waveform.samples), round(end_s * waveform.rate))


def _speech_probabilities(samples: np.ndarray) -> np.ndarray:
    padded = np.pad(samples, (_CONTEXT, -len(samples) % _FRAME if len(samples) else _FRAME))
    frames = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT + _FRAME)[::_FRAME]
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    parts = []
    for first in range(0, len(frames), _FRAMES_PER_CALL):
        block = np.ascontiguousarray(frames[first : first + _FRAMES_PER_CALL])
        inputs = {"input": block, "h": hidden, "c": cell}
        part, hidden, cell = _session().run(["speech_probs", "hn", "cn"], inputs)
        parts.append(part.reshape(-1))
    return np.concatenate(parts)


@functools.cache
def _session() -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # The model is found by its package's metadata, since importing the package imports torch.
    package = importlib.metadata.distribution("silero-vad")
    model = package.locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])

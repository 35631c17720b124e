"""Shows that weights are a working codec: what they decode must sound like what they were given.

Codes in the right range prove nothing about a checkpoint that is mislabelled or loaded wrongly.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from speech_assets.arrays import from_npy
from speech_assets.audio.resample import resample
from speech_assets.codecs.weights import LOCAL
from speech_assets.formats.suites import CheckResult
from speech_assets.rows import Row, from_table, read_tables
from speech_assets.stages import tasks
from speech_assets.stages.clips import speech_cache, to_clips
from speech_assets.stages.dataset import Dataset
from speech_assets.store.cache import Cache

CHECK = "weights"
DESCRIPTION = "A few clips, decoded from their codes, are each spectrally nearer their own input than others."
CLIPS = 3
CANDIDATES = 12
EXCERPT_S = 1.5
WINDOW_S = 0.04
BAND_EDGES_HZ = np.geomspace(100, 3800, 21)
"""Within what a telephone carries, so that any corpus fills them."""
FLOOR = 1e-4
"""Of the loudest band's power. A codec need not keep what lies below."""
DISTINCT_DB = 5.0
"""Excerpts that are nearer each other than this are too alike to tell a good codec from a bad."""

Excerpt = tuple[np.ndarray, np.ndarray]
"""Samples at the codec's rate, and their encoding."""
Encode = Callable[[Sequence[Row]], dict[str, bytes]]


def wanted(dataset: Dataset) -> bool:
    """A local checkpoint may be meant to be half trained, so only the Hub's are proven unasked."""
    weights, chosen = dataset.model.weights, dataset.recipe.prove_weights
    return (
        bool(weights.files)
        and not weights.untrained
        and (weights.origin != LOCAL if chosen is None else chosen)
    )


def proof_cache(dataset: Dataset) -> Cache:
    return dataset.cache("proofs", dataset.codec_identity)


def prove(dataset: Dataset, encoded: Path, encode: Encode) -> CheckResult:
    """Checks the weights on an `encoded` partition, unless they have passed before."""
    if not wanted(dataset):
        return CheckResult(CHECK)
    passed = proof_cache(dataset)
    if dict(passed.read([CHECK])):
        return CheckResult(CHECK, CLIPS)
    excerpts = _excerpts(dataset, encoded, encode)
    if len(excerpts) < CLIPS:
        return CheckResult(CHECK)
    dataset.progress.note("proving the weights")
    inputs, encodings = zip(*excerpts.values(), strict=True)
    [(_, decoded)] = dataset.workers.on_model(tasks.decode, [(dataset.model, encodings)])
    if strayed := strays(inputs, decoded, dataset.spec.sample_rate):
        finding = (
            f"decoded with {dataset.model.weights.origin}, a clip is no nearer its own input than another's. "
            "Check `weights`, or set `prove_weights: false` if they are meant to be poor"
        )
        return CheckResult(CHECK, CLIPS, len(strayed), tuple(list(excerpts)[n] for n in strayed), (finding,))
    with passed.writing():
        passed.put(CHECK, b"passed")
    return CheckResult(CHECK, CLIPS)


def strays(inputs: Sequence[np.ndarray], decoded: Sequence[np.ndarray], rate: int) -> list[int]:
    """Which decoded clips are not nearest their own input."""
    given = [_spectrogram(samples, rate) for samples in inputs]
    found = []
    for number, samples in enumerate(decoded):
        distances = [_distance(_spectrogram(samples, rate), other) for other in given]
        if not distances.pop(number) < min(distances):  # so that NaN fails too
            found.append(number)
    return found


def _excerpts(dataset: Dataset, encoded: Path, encode: Encode) -> dict[str, Excerpt]:
    """The loudest stretch of each of the first clips that are unlike each other, by id."""
    spec, chosen = dataset.spec, dict[str, Excerpt]()
    rate, n_frames = spec.sample_rate, round(EXCERPT_S * spec.sample_rate / spec.hop)
    for table in read_tables(encoded):
        rows = [row for row in from_table(table) if row.kept and row.audio_hash]
        for row in [row for row in rows if (row.n_frames or 0) > n_frames][:CANDIDATES]:
            [clip] = to_clips(speech_cache(dataset), [row])
            samples, last = resample(clip.waveform(), rate), (row.n_frames or 0) - 1
            power = np.square(samples[: last * spec.hop]).reshape(last, -1).sum(axis=1)
            start = int(np.convolve(power, np.ones(n_frames), "valid").argmax())
            samples = samples[start * spec.hop : (start + n_frames) * spec.hop]
            others = (_spectrogram(other, rate) for other, _ in chosen.values())
            if all(_distance(_spectrogram(samples, rate), other) > DISTINCT_DB for other in others):
                encoding = from_npy(encode([row])[row.clip_key])
                frames = range(start, start + n_frames)
                chosen[row.id] = samples, encoding.take(frames, axis=1 if spec.codebook_sizes else 0)
            if len(chosen) == CLIPS:
                return chosen
    return chosen


def _spectrogram(samples: np.ndarray, rate: int) -> np.ndarray:
    """(windows, bands) in decibels below the loudest, so that volume does not count."""
    width = round(WINDOW_S * rate)
    windows = np.lib.stride_tricks.sliding_window_view(samples, width)[:: width // 2]
    power = np.abs(np.fft.rfft(windows * np.hanning(width), 4 * width)) ** 2
    bands = np.add.reduceat(power, np.round(BAND_EDGES_HZ * 4 * width / rate).astype(int), axis=1)[:, :-1]
    return 10 * np.log10(bands / max(bands.max(), 1e-20) + FLOOR)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    length = min(len(first), len(second))
    return float(np.abs(first[:length] - second[:length]).mean())

"""The fast path for audio that belongs to no dataset."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from speech_assets.arrays import from_npy
from speech_assets.audio.waveform import Waveform
from speech_assets.codecs import CodecConfig
from speech_assets.codecs.base import Precision
from speech_assets.errors import SpeechAssetsError
from speech_assets.recipe import LONGEST_CLIP_S
from speech_assets.sample import Audio, Blob, Rejected
from speech_assets.stages.batches import encode_clips
from speech_assets.stages.tasks import Held, Model
from speech_assets.stages.workers import Workers
from speech_assets.store.files import checksum

HELD_S = 3600
"""How much audio is read before it is encoded, which bounds memory however many files there are."""


class Encoder:
    """A codec on every core or GPU. It gives the codes that a build would, and takes a recipe's settings.

    The workers start at the first call, and keep their model until the program ends.
    """

    def __init__(
        self,
        codec: str = "dac",
        weights: str | os.PathLike[str] = "published",
        *,
        model: str | None = None,
        codebooks: int | None = None,
        precision: Precision = "float32",
        device: str = "auto",
        workers: int | None = None,
    ) -> None:
        self.model = Model.locate(CodecConfig(codec, str(weights), model, codebooks, precision), checksum)
        self.spec = self.model.describe("cpu")
        self.sample_rate = self.spec.sample_rate
        self._workers = Workers(device, workers, self.model.n_bytes)

    def encode(self, clips: Iterable[Any], sample_rate: int | None = None) -> list[np.ndarray]:
        """Each clip's int16 (codebooks, frames) codes, or its float32 (frames, channels) latent.

        A clip is an audio file's path, or a mono array or tensor of floats at `sample_rate`.
        """
        shape = getattr(clips, "shape", None)
        if isinstance(clips, str | os.PathLike) or (shape is not None and shape[0] >= shape[-1]):
            raise SpeechAssetsError("`encode` takes a list of clips; give one as `encode([clip])`.")
        encodings = []
        for group in _groups(self._hold(number, clip, sample_rate) for number, clip in enumerate(clips)):
            found: dict[str, bytes] = {}
            for batch, contents in encode_clips(self._workers, self.model, group):
                found.update(zip((clip.key for clip in batch), contents, strict=True))
            encodings += [from_npy(found[clip.key]).copy() for clip in group]
        return encodings

    def decode(self, codes: Any, codebooks: int | None = None) -> np.ndarray:
        """Mono float32 audio at `sample_rate`, from all the codebooks given or from the first few."""
        codes = to_array(codes)
        if codebooks is not None and not (self.spec.codebook_sizes and 1 <= codebooks <= len(codes)):
            held = f"{len(codes)} codebooks" if self.spec.codebook_sizes else "latents, not codebooks"
            raise SpeechAssetsError(f"These are {held}, so {codebooks} cannot be decoded.")
        if not codes.size:
            return np.zeros(0, np.float32)
        return self.model.load(self._workers.devices[0]).decode(codes[:codebooks])

    def _hold(self, number: int, clip: Any, rate: int | None) -> Held:
        waveform = _read(clip) if isinstance(clip, str | os.PathLike) else _checked(number, clip, rate)
        if self.model.family.frames(self.spec, int(waveform.duration_s * self.sample_rate)) < 1:
            raise SpeechAssetsError(f"Clip {number} lasts {waveform.duration_s:.3f} s: less than a frame.")
        return Held(str(number), waveform)


def to_array(values: Any) -> np.ndarray:
    """From a list, an array, or a tensor on any device."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _read(path: str | os.PathLike[str]) -> Waveform:
    from speech_assets.audio.decode import decode

    try:
        return decode(
            Audio(Blob(str(path) if "://" in str(path) else str(Path(path).absolute()))), LONGEST_CLIP_S
        )
    except Rejected as rejection:
        raise SpeechAssetsError(f"{path} cannot be encoded. {rejection.drop.detail}") from None


def _checked(number: int, clip: Any, rate: int | None) -> Waveform:
    samples = to_array(clip).squeeze()
    if rate is None or rate < 1:
        raise SpeechAssetsError(f"Clip {number} is an array, so `encode` needs its `sample_rate`.")
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise SpeechAssetsError(
            f"Clip {number} is {samples.dtype} of shape {samples.shape}, not mono floats from -1 to 1."
        )
    if not np.isfinite(samples).all():
        raise SpeechAssetsError(f"Clip {number} holds NaN or infinite samples.")
    if len(samples) > LONGEST_CLIP_S * rate:
        raise SpeechAssetsError(f"Clip {number} is longer than the limit of {LONGEST_CLIP_S:,.0f} s.")
    return Waveform(np.ascontiguousarray(samples, np.float32), int(rate))


def _groups(clips: Iterable[Held]) -> Iterator[list[Held]]:
    group, held_s = [], 0.0
    for clip in clips:
        group.append(clip)
        if (held_s := held_s + clip.duration_s) >= HELD_S:
            yield group
            group, held_s = [], 0.0
    if group:
        yield group

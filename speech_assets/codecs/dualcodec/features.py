"""w2v-bert's input, from audio at 24 kHz."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

FEATURE_DIM = 160

# torchaudio's default resampler, which the makers use. A better one gives other codes.
_DOWN, _UP = 3, 2
_ZERO_CROSSINGS = 6
_CUTOFF = 0.99 * _UP
_REACH = math.ceil(_ZERO_CROSSINGS * _DOWN / _CUTOFF)


def features(clip: np.ndarray) -> tuple[Tensor, int]:
    """(steps, 160): pairs of log-mel windows, normalized over the clip. Also how many pairs are whole."""
    inputs = _extractor()(to_16khz(clip), sampling_rate=16000, return_tensors="np")
    return torch.from_numpy(inputs["input_features"][0]).float(), int(inputs["attention_mask"].sum())


def to_16khz(clip: np.ndarray) -> np.ndarray:
    padded = functional.pad(torch.tensor(clip), (_REACH, _REACH + _DOWN))
    phases = functional.conv1d(padded[None, None], _windowed_sinc(), stride=_DOWN)[0]
    return phases.T.flatten()[: -(-_UP * len(clip) // _DOWN)].numpy()


@cache
def _windowed_sinc() -> Tensor:
    """(2, 1, taps): one Hann-windowed filter for each of the two outputs of three inputs.

    It is worked in float32 and in torchaudio's order, since the log-mel of an empty band is its rounding.
    """
    offsets = torch.arange(-_REACH, _REACH + _DOWN) / _DOWN - torch.arange(_UP)[:, None] / _UP
    angles = (offsets * _CUTOFF).clamp(-_ZERO_CROSSINGS, _ZERO_CROSSINGS) * math.pi
    window = (angles / _ZERO_CROSSINGS / 2).cos().square()
    return ((angles.sin() / angles).nan_to_num(1.0) * (window * (_CUTOFF / _DOWN)))[:, None]


@cache
def _extractor() -> Any:
    from transformers import SeamlessM4TFeatureExtractor

    return SeamlessM4TFeatureExtractor()

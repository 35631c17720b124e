"""The check that codes pass before any codec decodes them."""

import numpy as np
import torch

from speech_assets.codecs.base import CodecSpec
from speech_assets.errors import SpeechAssetsError


def checked_codes(encoding: np.ndarray, spec: CodecSpec, codec: str) -> torch.Tensor:
    """The first codebooks' codes as int64 (codebooks, frames)."""
    sizes = spec.codebook_sizes
    if encoding.ndim != 2 or not 1 <= len(encoding) <= len(sizes) or not encoding.size:
        raise SpeechAssetsError(
            f"{codec} decodes 1 to {len(sizes)} rows of codes, not an array of shape {encoding.shape}."
        )
    for number, (row, size) in enumerate(zip(encoding, sizes, strict=False), start=1):
        if row.min() < 0 or row.max() >= size:
            raise SpeechAssetsError(
                f"{codec}'s codes run from 0 to {size - 1}, and those in row {number} do not."
            )
    return torch.from_numpy(encoding.astype(np.int64))

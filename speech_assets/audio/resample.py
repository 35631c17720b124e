"""Changes the sample rate."""

import numpy as np
import soxr

from speech_assets.audio.waveform import Waveform


def resampled_length(n_samples: int, from_rate: int, to_rate: int) -> int:
    """The length of what `resample` returns: rounded up, as torchaudio and librosa have it."""
    return -(-n_samples * to_rate // from_rate)


def resample(waveform: Waveform, rate: int) -> np.ndarray:
    """The samples at another rate, as float32."""
    if waveform.rate == rate:
        return waveform.samples
    # soxr rounds the length to the nearest sample, so it is given a little of the silence that follows.
    padded = np.pad(waveform.samples, (0, waveform.rate // rate + 1))
    length = resampled_length(len(waveform.samples), waveform.rate, rate)
    return soxr.resample(padded, waveform.rate, rate, quality="HQ")[:length]

"""Audio for codec tests, and the loading that a build does."""

import numpy as np

from speech_assets.audio.decode import decode
from speech_assets.audio.resample import resample
from speech_assets.codecs import CODECS
from speech_assets.sample import Audio, Blob


def load(config):
    family = CODECS.load(config.name)
    return family.load(config, family.locate(config), "cpu")


def describe(config):
    family = CODECS.load(config.name)
    return family.describe(config, family.locate(config))


def librispeech(shared_data, sample_id, rate):
    [file] = (shared_data / "librispeech").rglob(f"{sample_id}.flac")
    return resample(decode(Audio(Blob(str(file))), 60), rate)


def babble(n_samples, rate, seed=0):
    """Synthetic syllables: a gliding voice under moving formants, with pauses and a little noise.

    It is rounded to 16 bits, so that the last bit of a machine's sine all but never shows.
    """
    rng, time = np.random.default_rng(seed), np.arange(n_samples) / rate

    def wander(low, high):
        knots = np.arange(0, n_samples / rate + 0.1, 0.09)
        return np.interp(time, knots, low + (high - low) * rng.random(len(knots)))

    pitch = wander(90, 260)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = [wander(300, 900), wander(900, 2400), wander(2400, 3600)]
    voice = sum(
        np.sin(k * phase) * sum(1 / (1 + ((k * pitch - formant) / 120) ** 2) for formant in formants)
        for k in range(1, 21)
    )
    wave = 0.12 * voice * wander(-0.3, 1).clip(0) + wander(0, 0.4) ** 3 * (2 * rng.random(n_samples) - 1)
    return (np.round(wave * 2**15) / 2**15).astype(np.float32)

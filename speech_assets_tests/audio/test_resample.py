import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from speech_assets.audio.resample import resample, resampled_length
from speech_assets.audio.waveform import Waveform

RATES = st.sampled_from([8000, 11_025, 16_000, 22_050, 24_000, 44_100, 44_101, 48_000, 192_000])


@given(st.integers(0, 3000), RATES, RATES)
def test_the_length_is_known_beforehand(n_samples, from_rate, to_rate):
    samples = resample(Waveform(np.ones(n_samples, np.float32), from_rate), to_rate)
    assert samples.shape == (resampled_length(n_samples, from_rate, to_rate),)
    assert samples.dtype == np.float32


def test_a_tone_keeps_its_pitch_and_phase():
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate).astype(np.float32)

    samples = resample(Waveform(tone(16_000), 16_000), 44_100)
    np.testing.assert_allclose(samples[1000:-1000], tone(44_100)[1000:-1000], atol=1e-4)

import subprocess
import sys

import numpy as np
import pytest

from speech_assets.audio.decode import decode
from speech_assets.audio.trim import speech_span
from speech_assets.audio.waveform import Waveform
from speech_assets.sample import Audio, Blob, Rejected
from speech_assets_tests.audio.files import noise


def test_only_the_ends_are_trimmed(shared_data):
    speech = decode(Audio(Blob(str(shared_data / "ljspeech/wavs/LJ001-0002.wav"))), 60)
    rate, n_speech = speech.rate, len(speech.samples)
    quiet, long_quiet = noise(2 * rate)[0] / 200, noise(16 * rate)[0] / 200
    clip = Waveform(np.concatenate([quiet, speech.samples, long_quiet, speech.samples, quiet]), rate)
    start, end = speech_span(clip, 0)
    assert start / rate == pytest.approx(2, abs=0.15)
    assert end / rate == pytest.approx(18 + 2 * n_speech / rate, abs=0.25)
    assert speech_span(clip, 0.2) == pytest.approx((start - 0.2 * rate, end + 0.2 * rate), abs=1)
    assert speech_span(speech, 5) == (0, n_speech)


@pytest.mark.parametrize("n_samples", [1, 512, 32_000])
def test_noise_is_not_speech(n_samples):
    with pytest.raises(Rejected) as caught:
        speech_span(Waveform(noise(n_samples)[0] / 10, 16_000), 0.1)
    assert caught.value.drop.reason == "no_speech"


def test_the_detector_needs_no_torch():
    code = "import sys; from speech_assets.audio import trim; trim._session(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"

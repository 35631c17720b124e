"""Values that others have published for the trained weights. These run wherever the Hub serves them."""

import numpy as np
import pytest

from speech_assets.codecs import CODECS, CodecConfig
from speech_assets.errors import SpeechAssetsError
from speech_assets.formats.cc3m_dualcodec import PUBLISHED_SILENCE_CODE, SILENCE_S
from speech_assets_tests.codecs.speech import librispeech, load


def published(name, **settings):
    config = CodecConfig(name, **settings)
    try:
        CODECS.load(name).locate(config)
    except SpeechAssetsError as error:
        pytest.skip(f"the published weights are not served here: {error}")
    return load(config)


def test_encodec_begins_an_utterance_as_in_transformers_tests(shared_data):
    expected = [
        [62, 835, 835, 835, 835, 835, 835, 835, 408, 408],
        [1007, 1007, 1007, 544, 424, 424, 1007, 424, 302, 424],
    ]
    [codes] = published("encodec", codebooks=2).encode([librispeech(shared_data, "1272-128104-0000", 24000)])
    assert codes.shape == (2, 440)
    assert (codes[:, :10] == expected).sum() >= 16  # theirs went through another resampler


def test_dualcodec_gives_silence_the_semantic_code_of_the_cc3m_card():
    [codes] = published("dualcodec").encode([np.zeros(SILENCE_S * 24000, np.float32)])
    assert np.bincount(codes[0]).argmax() == PUBLISHED_SILENCE_CODE

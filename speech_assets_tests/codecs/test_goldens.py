"""Parity at full size, with no reference environment."""

import numpy as np
import pytest

from speech_assets.reference.agreement import TOLERANCE, compare
from speech_assets_tests.codecs import goldens
from speech_assets_tests.codecs.speech import load


@pytest.mark.parametrize("name", ["dac", "encodec", "dualcodec"])
def test_codes_and_their_audio_are_the_makers(name):
    theirs, their_audio = goldens.read(name)
    assert min(len(set(row)) for row in theirs.encoding) >= 20
    assert (theirs.margins < TOLERANCE).mean() < 0.02

    codec = load(goldens.config(name))
    agreement = compare(codec.encode([goldens.speech(name)]), [theirs])
    # Among so few codes, one near-tie that another processor breaks the other way would be over 0.1%.
    assert (agreement.wrong_shapes, agreement.unexplained) == (0, 0), str(agreement)

    audio = goldens.thinned(codec.decode(theirs.encoding[:, : goldens.DECODED_FRAMES]))
    assert np.linalg.norm(audio - their_audio) < TOLERANCE * np.linalg.norm(their_audio)


def test_dacvae_latents_are_the_makers():
    [latents] = load(goldens.config("dacvae")).encode([goldens.speech("dacvae")])
    agreement = compare([goldens.thinned(latents)], [goldens.read("dacvae")[0]])
    assert agreement.exact, str(agreement)

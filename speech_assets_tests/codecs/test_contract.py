"""What every codec promises, on narrow checkpoints."""

from dataclasses import replace

import numpy as np
import pytest

from speech_assets.codecs import CODECS, CodecConfig
from speech_assets.errors import SpeechAssetsError
from speech_assets_tests.codecs.checkpoints import narrow_dac, narrow_dacvae
from speech_assets_tests.codecs.narrow_dualcodec import narrow_dualcodec
from speech_assets_tests.codecs.narrow_encodec import narrow_encodec
from speech_assets_tests.codecs.speech import babble, describe, load

NARROW = {
    "dac": narrow_dac,
    "dacvae": narrow_dacvae,
    "encodec": narrow_encodec,
    "dualcodec": narrow_dualcodec,
}


@pytest.fixture(scope="module", params=NARROW)
def config(request, tmp_path_factory):
    return CodecConfig(request.param, str(NARROW[request.param](tmp_path_factory.mktemp("weights"))))


@pytest.fixture(scope="module")
def codec(config):
    return load(config)


def speech(codec, frames, seed=0):
    return babble(round(frames * codec.spec.hop), codec.spec.sample_rate, seed)


def count_frames(encoding, spec):
    return encoding.shape[1 if spec.codebook_sizes else 0]


def test_an_encoding_has_the_shape_type_and_range_that_were_described(config, codec):
    spec, clip = describe(config), speech(codec, 40.3)
    untouched = clip.copy()
    [encoding] = codec.encode([clip])
    frames = CODECS.load(config.name).frames(spec, len(clip))
    assert codec.spec == spec
    if spec.codebook_sizes:
        assert (encoding.dtype, encoding.shape) == (np.int16, (len(spec.codebook_sizes), frames))
        assert encoding.min() >= 0 and (encoding.max(axis=1) < spec.codebook_sizes).all()
        assert len(set(encoding[0])) > 3
    else:
        assert (encoding.dtype, encoding.shape) == (np.float32, (frames, spec.latent_dim))
        assert np.isfinite(encoding).all() and encoding.std(axis=0).min() > 0
    np.testing.assert_array_equal(clip, untouched)
    assert codec.encode([]) == []


def test_frames_are_foretold_at_every_length_around_a_hop(config, codec):
    family, spec, clip = CODECS.load(config.name), codec.spec, speech(codec, 4)
    foretold = [family.frames(spec, length) for length in range(len(clip))]
    edges = {*(np.flatnonzero(np.diff(foretold)) + 1), spec.hop, 2 * spec.hop, 3 * spec.hop}
    near = {edge + step for edge in edges for step in range(-3, 4)}
    lengths = sorted(n for n in near | set(range(1, len(clip), spec.hop // 8)) if 0 < n < len(clip))
    encodings = codec.encode([clip[:length] for length in lengths])
    assert [count_frames(each, spec) for each in encodings] == [foretold[length] for length in lengths]


def test_a_clip_gives_the_same_bytes_alone_and_in_any_company(codec):
    one = 1 / codec.spec.hop
    lengths = [9 - one, 9, 9 + one, 0.2, 70.6, 1, 9.2, 9.3, 33.45, 2.5]
    clips = [speech(codec, frames, seed) for seed, frames in enumerate(lengths)]
    alone = [codec.encode([clip])[0] for clip in clips]
    for order in (range(len(clips)), range(len(clips) - 1, -1, -1), [4, 4, 0], [8, 3]):
        for index, encoding in zip(order, codec.encode([clips[index] for index in order]), strict=True):
            np.testing.assert_array_equal(encoding, alone[index])


def test_silence_and_full_scale_are_encoded(codec):
    clips = [np.zeros(5 * codec.spec.hop, np.float32), np.sign(speech(codec, 5))]
    silent, loud = codec.encode(clips)
    assert np.isfinite(silent).all() and np.isfinite(loud).all()
    assert not np.array_equal(silent, loud)


def test_decoding_gives_about_a_hop_of_audio_a_frame(codec):
    encodings = codec.encode([speech(codec, 12, seed) for seed in (0, 1)])
    first, second = map(codec.decode, encodings)
    assert (first.dtype, first.ndim) == (np.float32, 1)
    assert 0 <= count_frames(encodings[0], codec.spec) * codec.spec.hop - len(first) <= 8
    assert np.isfinite(first).all() and not np.array_equal(first, second)
    with pytest.raises(SpeechAssetsError, match="shape"):
        codec.decode(encodings[0].ravel())


def test_fewer_codebooks_are_the_first_rows(config, codec):
    if not codec.spec.codebook_sizes:
        with pytest.raises(SpeechAssetsError, match="has no codebooks"):
            load(replace(config, codebooks=2))
        return
    [codes] = codec.encode([clip := speech(codec, 12)])
    for kept in (1, 2):
        np.testing.assert_array_equal(load(replace(config, codebooks=kept)).encode([clip])[0], codes[:kept])
    assert not np.array_equal(codec.decode(codes[:1]), codec.decode(codes))
    with pytest.raises(SpeechAssetsError, match="cannot be kept"):
        load(replace(config, codebooks=len(codes) + 1))
    with pytest.raises(SpeechAssetsError, match="row 1"):
        codec.decode(np.full_like(codes, codec.spec.codebook_sizes[0]))


def test_bfloat16_keeps_the_shape_and_most_of_the_meaning(config, codec):
    clips = [speech(codec, 40)]
    [exact], [rough] = codec.encode(clips), load(replace(config, precision="bfloat16")).encode(clips)
    assert (rough.dtype, rough.shape) == (exact.dtype, exact.shape)
    if codec.spec.codebook_sizes:
        assert (rough[0] == exact[0]).mean() > 0.3
    else:
        assert 0 < np.linalg.norm(rough - exact) < 0.1 * np.linalg.norm(exact)


def test_another_codecs_checkpoint_is_refused(config, tmp_path):
    other = narrow_dac(tmp_path) if config.name == "encodec" else narrow_encodec(tmp_path)
    with pytest.raises(SpeechAssetsError, match=other.name):
        load(replace(config, weights=str(other)))

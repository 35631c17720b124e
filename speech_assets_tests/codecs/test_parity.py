"""Full-size checkpoints that the makers' own classes saved, on real speech, against the makers' packages."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
import torch

from speech_assets.codecs import CodecConfig
from speech_assets.reference import client
from speech_assets.reference.agreement import TOLERANCE, compare
from speech_assets.reference.ports import port
from speech_assets_tests.codecs.speech import describe, librispeech, load

pytestmark = pytest.mark.parity

FITTED_TO = ("2033-164914-0005", "3331-159605-0004", "367-130732-0006")
SPEECH = ("1272-128104-0000", "1998-15444-0008", "1089-134686-0000", "533-1066-0000", "1089-134691-0001")
MODELS = {
    "dac-44khz": (CodecConfig("dac", "untrained", "44khz"), 2),
    "dac-24khz": (CodecConfig("dac", "untrained", "24khz"), 1),
    "dac-16khz": (CodecConfig("dac", "untrained", "16khz"), 2),
    "dacvae": (CodecConfig("dacvae", "untrained"), 2),
    "encodec": (CodecConfig("encodec", "untrained"), 5),
    "dualcodec": (CodecConfig("dualcodec", "untrained"), 4),
}
"""With how many whole utterances each is given."""
WITH_CODES = [name for name in MODELS if name != "dacvae"]


@dataclass
class Trial:
    config: CodecConfig
    clips: list
    """Whole utterances, then excerpts of awkward lengths."""
    theirs: list
    ours: list


@pytest.fixture(scope="module")
def trial(shared_data, tmp_path_factory):
    @cache
    def run(name):
        untrained, n_whole = MODELS[name]
        spec = describe(untrained)
        fitted_to = [librispeech(shared_data, each, spec.sample_rate) for each in FITTED_TO]
        config = client.save_seeded(untrained, fitted_to, tmp_path_factory.mktemp(name))
        clips = [librispeech(shared_data, each, spec.sample_rate) for each in SPEECH[:n_whole]]
        clips += [clips[0][spec.sample_rate :][:length] for length in awkward_lengths(name, spec.hop)]
        return Trial(config, clips, client.encode(config, clips), load(config).encode(clips))

    return run


def awkward_lengths(name, hop):
    around_a_hop = [12 * hop - 1, 12 * hop, 12 * hop + 1, 12 * hop + hop // 2]
    if name == "dualcodec":  # its windows come every 240 samples, two to a step
        return [2039, 2279, 2280, *around_a_hop, *range(12 * hop + 118, 13 * hop, 240)]
    shortest = hop // 2 + 1 if name == "dacvae" else 1  # the makers cannot reflect less
    return [shortest, hop - 1, hop, hop + 1, 3 * hop + 7, *around_a_hop]


def assert_exact(ours, theirs, what):
    agreement = compare(ours, theirs)
    print(f"{what}: {agreement}")
    assert agreement.exact, str(agreement)


@pytest.mark.parametrize("name", MODELS)
def test_encodings_are_exact_at_every_length(trial, name):
    assert_exact(trial(name).ours, trial(name).theirs, name)


@pytest.mark.parametrize("name", WITH_CODES)
def test_the_checkpoint_uses_many_codes_of_every_codebook(trial, name):
    codes = np.hstack([reference.encoding for reference in trial(name).theirs])
    distinct = [len(set(row)) for row in codes]
    print(f"{name}: {min(distinct)} to {max(distinct)} distinct codes in {codes.shape[1]} frames")
    assert min(distinct) >= 100


@pytest.mark.parametrize("name", MODELS)
def test_a_clip_alone_gives_the_same_bytes(trial, name):
    codec = load(trial(name).config)
    for clip, in_company in list(zip(trial(name).clips, trial(name).ours, strict=True))[1:]:
        np.testing.assert_array_equal(codec.encode([clip])[0], in_company)


@pytest.mark.parametrize("name", WITH_CODES)
def test_decoding_agrees_from_all_codebooks_and_from_the_first_few(trial, name):
    config, codes = trial(name).config, trial(name).theirs[0].encoding[:, 10:35]
    encodings, codec = [codes, codes[:3], codes[:1], codes[:, :1]], load(config)
    for encoding, theirs in zip(encodings, client.decode(config, encodings), strict=True):
        ours = codec.decode(encoding)
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) < TOLERANCE * np.linalg.norm(theirs - theirs.mean())


@pytest.mark.parametrize(
    ("name", "codebooks"),
    [*(("encodec", n) for n in (2, 4, 8, 16)), ("dac-16khz", 2), ("dualcodec", 1), ("dualcodec", 3)],
)
def test_fewer_codebooks_are_the_makers_lower_bandwidth(trial, name, codebooks):
    config, clips = replace(trial(name).config, codebooks=codebooks), trial(name).clips[:1]
    ours = load(config).encode(clips)
    assert len(ours[0]) == codebooks
    assert_exact(ours, client.encode(config, clips), f"{name} with {codebooks} codebooks")


@pytest.mark.parametrize("name", ["dac-44khz", "encodec"])
def test_the_hubs_layout_gives_the_same_codes(trial, name, tmp_path):
    """transformers' port is given the weights and saves them. Its own codes show that it holds them right."""
    config, clip, theirs = trial(name).config, trial(name).clips[1], trial(name).theirs[1]
    theirs_ported = port(config)
    assert_exact([theirs_ported(torch.tensor(clip)[None, None]).numpy()], [theirs], f"transformers' {name}")
    theirs_ported.model.save_pretrained(tmp_path)
    from_hub = replace(config, weights=str(tmp_path))
    ours = load(from_hub).encode([clip])
    assert_exact(ours, [theirs], f"{name} from the Hub's layout")
    assert_exact(ours, client.encode(from_hub, [clip]), f"{name} as `audit` exports that layout")

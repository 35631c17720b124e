"""DAC and DAC-VAE give what transformers' layers give, on the CPU's path and on the GPUs'."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from speech_assets.codecs import CodecConfig, CodecSpec
from speech_assets.codecs.engine import network
from speech_assets.codecs.engine.batches import BatchedNetwork
from speech_assets.errors import SpeechAssetsError
from speech_assets_tests.codecs.checkpoints import narrow_dac, narrow_dacvae
from speech_assets_tests.codecs.speech import babble, describe, load

MODELS = {
    "44khz": (44100, [2, 4, 8, 8], 9),
    "24khz": (24000, [2, 4, 5, 8], 32),
    "16khz": (16000, [2, 4, 5, 8], 12),
}


def narrow_port(rate, strides, n_codebooks):
    torch.manual_seed(0)
    sizes = {"encoder_hidden_size": 4, "decoder_hidden_size": 32, "downsampling_ratios": strides}
    model = transformers.DacModel(
        transformers.DacConfig(sampling_rate=rate, n_codebooks=n_codebooks, **sizes)
    )
    for name, parameter in model.eval().requires_grad_(False).named_parameters():
        if name.endswith("alpha"):
            parameter.uniform_(0.5, 2)
        elif "codebook" in name:
            parameter.normal_(std=0.1)
        else:
            parameter.normal_(std=0.001 if name.endswith("bias") else 0.7 * parameter[0].numel() ** -0.5)
    return model


@pytest.mark.parametrize("model", MODELS)
def test_a_folder_saved_by_transformers_encodes_and_decodes_as_it_does(model, tmp_path):
    port = narrow_port(*MODELS[model])
    port.save_pretrained(tmp_path)
    rate, hop, n_codebooks = port.config.sampling_rate, port.config.hop_length, port.config.n_codebooks
    clip = babble(30 * hop - 7, rate)
    wanted = port.encode(functional.pad(torch.from_numpy(clip), (0, 7))[None, None]).audio_codes
    assert len(wanted.unique()) > 50
    for kept in (1, 5, n_codebooks):
        codec = load(CodecConfig("dac", str(tmp_path), codebooks=kept))
        assert codec.spec == CodecSpec(rate, hop, (1024,) * kept)
        [codes] = codec.encode([clip])
        np.testing.assert_array_equal(codes, wanted[0, :kept])
        audio = port.decode(audio_codes=wanted[:, :kept]).audio_values.flatten()
        np.testing.assert_allclose(codec.decode(codes), audio, atol=1e-5 * float(audio.abs().max()))


@pytest.mark.parametrize("model", MODELS)
def test_the_makers_file_states_the_model_that_untrained_is_told(model, tmp_path):
    rate, strides, n_codebooks = MODELS[model]
    spec = CodecSpec(rate, np.prod(strides), (1024,) * n_codebooks)
    assert load(CodecConfig("dac", str(narrow_dac(tmp_path, model=model)))).spec == spec
    assert describe(CodecConfig("dac", "untrained", model=model.upper())) == spec


def test_an_unknown_model_is_refused_with_the_choices():
    with pytest.raises(SpeechAssetsError, match="choose from 44khz, 24khz, 16khz"):
        describe(CodecConfig("dac", "untrained", model="48khz"))


def test_untrained_codes_vary_with_the_audio():
    codec = load(CodecConfig("dac", "untrained", model="16khz"))
    first, second = codec.encode([babble(16000, 16000, seed) for seed in (0, 1)])
    assert first.shape == (12, 50)
    assert min(len(set(row)) for row in first) > 10
    assert (first != second).mean() > 0.5


class TestTheGpusPath:
    """It runs on the CPU here."""

    @pytest.fixture(params=["dac", "dacvae"])
    def config(self, request, tmp_path):
        write = {"dac": narrow_dac, "dacvae": narrow_dacvae}[request.param]
        return CodecConfig(request.param, str(write(tmp_path)))

    def batching(self, config, monkeypatch):
        def runner(layers, device, precision):
            batched = BatchedNetwork(layers, device, getattr(torch, precision))
            batched.shares_batches = True
            return batched

        with monkeypatch.context() as patch:
            patch.setattr(network, "_runner", runner)
            return load(config)

    def test_batched_equals_alone_at_every_length_around_a_hop(self, config, monkeypatch):
        alone = load(config)
        hop, clip = alone.spec.hop, babble(10 * alone.spec.hop, alone.spec.sample_rate)
        clips = [clip[: frames * hop + extra] for frames in (1, 7, 8, 9) for extra in range(-3, 4)]
        for batched, each in zip(self.batching(config, monkeypatch).encode(clips), clips, strict=True):
            [wanted] = alone.encode([each])
            np.testing.assert_allclose(batched, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())

    def test_bfloat16_is_near_but_not_equal(self, config, monkeypatch):
        exact = load(config)
        clips = [babble(frames * exact.spec.hop, exact.spec.sample_rate) for frames in (40, 37)]
        rough = self.batching(replace(config, precision="bfloat16"), monkeypatch).encode(clips)
        for actual, wanted in zip(rough, exact.encode(clips), strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if config.name == "dac":
                assert 0.5 < (actual == wanted).mean() < 1
            else:
                assert 0 < np.linalg.norm(actual - wanted) < 0.05 * np.linalg.norm(wanted)


class TestDacVae:
    @pytest.fixture
    def file(self, tmp_path):
        return narrow_dacvae(tmp_path)

    def test_decodes_as_dac_does_from_the_makers_places(self, file):
        """Units 4, 5 and 8 of a block are its own, and the last two layers are the watermarker's first."""
        config = transformers.DacConfig(
            encoder_hidden_size=2, decoder_hidden_size=32, downsampling_ratios=[2, 8, 10, 12]
        )
        port = transformers.DacModel(config).decoder.requires_grad_(False)
        state = torch.load(file)["state_dict"]

        def folded(name):
            if name in state:
                return state[name]
            return torch._weight_norm(state[f"{name}_v"], state[f"{name}_g"])

        places = {
            "conv1": "model.0",
            "snake1": "wm_model.encoder_block.pre.0",
            "conv2": "wm_model.encoder_block.pre.1",
        }
        for block in range(4):
            ours, theirs = f"block.{block}", f"model.{block + 1}.block"
            places |= {f"{ours}.snake1": f"{theirs}.0", f"{ours}.conv_t1": f"{theirs}.1"}
            for unit, position in enumerate((4, 5, 8), start=1):
                for index, layer in enumerate(("snake1", "conv1", "snake2", "conv2")):
                    places[f"{ours}.res_unit{unit}.{layer}"] = f"{theirs}.{position}.block.{index}"
        for name, parameter in port.named_parameters():
            layer, _, kind = name.rpartition(".")
            parameter.copy_(folded(f"decoder.{places[layer]}.{kind}"))

        latents = np.random.default_rng(0).standard_normal((5, 128), np.float32)
        widen = folded("quantizer.out_proj.weight"), folded("quantizer.out_proj.bias")
        wanted = port(functional.conv1d(torch.from_numpy(latents).T[None], *widen)).flatten()
        assert wanted.shape == (5 * 1920,)
        np.testing.assert_allclose(load(CodecConfig("dacvae", str(file))).decode(latents), wanted, atol=1e-5)

    def test_the_watermarker_is_passed_over_and_no_decoder_is_needed_to_encode(self, file):
        config, clip = CodecConfig("dacvae", str(file)), babble(5000, 48000)
        [wanted], content = load(config).encode([clip]), torch.load(file)
        state = {
            name: each for name, each in content["state_dict"].items() if not name.startswith("decoder.")
        }
        state["decoder.wm_model.msg_processor.msg_processor.weight"] = torch.zeros(32, 128)
        torch.save({**content, "state_dict": state}, other := file.with_name("other.pth"))
        codec = load(replace(config, weights=str(other)))
        np.testing.assert_array_equal(codec.encode([clip])[0], wanted)
        with pytest.raises(SpeechAssetsError, match=r"it has no decoder\.model\.0"):
            codec.decode(wanted)

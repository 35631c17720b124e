"""Weights are found wherever users keep them, read strictly, and never run."""

import os
import shutil

import huggingface_hub.constants
import numpy as np
import pytest
import torch

from speech_assets.codecs import CODECS, CodecConfig, dac, devices
from speech_assets.errors import SpeechAssetsError
from speech_assets_tests.codecs.speech import babble, describe, load

CLIP = babble(5000, 44100)
FIRST = "encoder.block.0"


def codes(weights):
    return load(CodecConfig("dac", str(weights))).encode([CLIP])[0]


def locate(weights):
    return CODECS.load("dac").locate(CodecConfig("dac", str(weights)))


@pytest.fixture
def edited(dac_weights, tmp_path):
    def edit(change, **saving):
        content = torch.load(dac_weights)
        change(content["state_dict"], content["metadata"]["kwargs"])
        torch.save(content, tmp_path / "edited.pth", **saving)
        return tmp_path / "edited.pth"

    return edit


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "hub"


def test_a_folder_with_the_makers_file_is_that_file(dac_weights, tmp_path):
    shutil.copy(dac_weights, tmp_path / "weights.pth")
    assert locate(tmp_path).origin == "local checkpoint"
    np.testing.assert_array_equal(codes(tmp_path), codes(dac_weights))


def test_cached_weights_need_no_network_and_name_their_commit(dac_weights, offline_hub):
    published, _ = dac.MODELS["44khz"]
    repo = offline_hub / "models--descript--dac_44khz"
    for commit in (published.revision, "a" * 40):
        (repo / "snapshots" / commit).mkdir(parents=True)
        shutil.copy(dac_weights, repo / "snapshots" / commit / "weights.pth")
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text("a" * 40)
    assert (
        locate("published").origin
        == locate(published.repo).origin
        == f"{published.repo}@{published.revision}"
    )
    assert locate(f"{published.repo}@main").origin == f"{published.repo}@{'a' * 40}"
    np.testing.assert_array_equal(codes("published"), codes(dac_weights))


def test_weights_that_cannot_be_had_are_named(offline_hub, tmp_path):
    with pytest.raises(SpeechAssetsError, match=r"Cannot get the weights descript/dac_44khz@.*`untrained`"):
        locate("published")
    with pytest.raises(SpeechAssetsError, match="no such file or folder"):
        locate(tmp_path / "missing.pth")
    with pytest.raises(SpeechAssetsError, match=r"holds no config\.json with model\.safetensors"):
        locate(tmp_path)


def test_either_spelling_of_weight_norm_and_torchs_old_format_load(dac_weights, edited):
    def respell(state, sizes):
        for name in list(state):
            new = name.replace("weight_g", "parametrizations.weight.original0")
            state[new.replace("weight_v", "parametrizations.weight.original1")] = state.pop(name)

    np.testing.assert_array_equal(
        codes(edited(respell, _use_new_zipfile_serialization=False)), codes(dac_weights)
    )


FAULTS = {
    f"it has no {FIRST}.bias": lambda state, sizes: state.pop(f"{FIRST}.bias"),
    "it has no decoder.model.0.bias": lambda state, sizes: state.pop("decoder.model.0.bias"),
    "no place for encoder.extra": lambda state, sizes: state.update({"encoder.extra": torch.ones(1)}),
    "no place for quantizer.quantizers.8": lambda state, sizes: sizes.update(n_codebooks=8),
    r"has shape \(3,\), not \(2,\)": lambda state, sizes: state.update({f"{FIRST}.bias": torch.ones(3)}),
    r"has shape \(2, 1, 7\), not \(4096, 1, 7\)": lambda state, sizes: sizes.update(encoder_dim=4096),
    "bias is not finite": lambda state, sizes: state[f"{FIRST}.bias"].fill_(torch.nan),
    "weight norm of .* is not finite": lambda state, sizes: state[f"{FIRST}.weight_v"].zero_(),
    "not a usable size": lambda state, sizes: sizes.update(encoder_rates=[2, 0]),
    "the limit is 32,768": lambda state, sizes: sizes.update(codebook_size=2**16),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(edited, message):
    with pytest.raises(SpeechAssetsError, match=rf"edited\.pth.*{message}"):
        load(CodecConfig("dac", str(edited(FAULTS[message])), codebooks=1))


@pytest.mark.parametrize("name", ["weights.pth", "model.safetensors"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_cut_short_is_refused(dac_weights, tmp_path, name, share):
    content = dac_weights.read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(SpeechAssetsError, match="cut short"):
        codes(tmp_path / name)


@pytest.mark.parametrize("codec", ["dac", "dacvae", "encodec"])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_that_would_run_code_is_refused_and_not_run(tmp_path, codec, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = tmp_path / "weights.pth"
    torch.save({"state_dict": {}, "metadata": MakesAFolder()}, file, _use_new_zipfile_serialization=zipped)
    for use in (describe, load):
        with pytest.raises(SpeechAssetsError, match="could run code"):
            use(CodecConfig(codec, str(file)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("gpus", "choice", "chosen"),
    [
        ([], "auto", ["cpu"]),
        (["mps"], "auto", ["mps"]),
        (["cuda:0", "cuda:1"], "auto", ["cuda:0", "cuda:1"]),
        (["cuda:0", "cuda:1"], "CUDA", ["cuda:0", "cuda:1"]),
        (["cuda:0", "cuda:1"], "cuda:1", ["cuda:1"]),
        (["cuda:0"], "cpu", ["cpu"]),
    ],
)
def test_devices_are_chosen_among_those_present(monkeypatch, gpus, choice, chosen):
    monkeypatch.setattr(devices, "_may_have_gpu", lambda: True)
    monkeypatch.setattr(devices, "_gpus", lambda: gpus)
    assert devices.available_devices(choice) == chosen
    with pytest.raises(SpeechAssetsError, match="cuda:2 was asked for"):
        devices.available_devices("cuda:2")

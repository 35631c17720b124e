"""Describes any weights that a release can have in the terms of the makers' classes."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from speech_assets.codecs import CODECS, CodecConfig, CodecSpec, Weights, dac, dacvae, dualcodec
from speech_assets.codecs.checkpoint import Checkpoint, Parameters, Seeded, Shape
from speech_assets.codecs.dac_architecture import read_architecture
from speech_assets.codecs.dac_model import Dac, read_parameters
from speech_assets.codecs.dacvae_model import DacVae
from speech_assets.codecs.dualcodec import architecture as dualcodec_architecture
from speech_assets.codecs.dualcodec.model import DualCodec
from speech_assets.codecs.dualcodec.w2v_bert import W2vBert
from speech_assets.codecs.encodec import architecture as encodec_architecture
from speech_assets.codecs.encodec.model import Encodec
from speech_assets.codecs.weights import choose_model
from speech_assets.errors import SpeechAssetsError


class Recording(Seeded):
    """Seeded parameters that keep what is asked of them, with weight norm as the makers save it."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__(seed)
        self.state: dict[str, Tensor] = {}

    def tensor(self, name: str, shape: Shape, *, mean: float = 0.0, std: float = 1.0) -> Tensor:
        self.state[name] = super().tensor(name, shape, mean=mean, std=std)
        return self.state[name]

    def weight(self, layer: str, shape: Shape, *, gain: float = 1.0) -> Tensor:
        weight = super().weight(layer, shape, gain=gain)
        del self.state[f"{layer}.weight"]
        self.state[f"{layer}.weight_g"] = torch.linalg.vector_norm(weight, dim=(1, 2), keepdim=True)
        self.state[f"{layer}.weight_v"] = 3 * weight
        return weight

    def check(self, build: Callable[[Parameters], object]) -> None:
        build(self)


def makers_model(config: CodecConfig, folder: Path) -> dict[str, Any]:
    """The `model` that the reference script takes. The weights go into the folder, in their layout."""
    if config.name not in _EXPORTS:
        raise SpeechAssetsError(f"There is no makers' package to compare the {config.name} codec with.")
    family = CODECS.load(config.name)
    weights = family.locate(config)
    spec = family.describe(config, weights)
    model = _EXPORTS[config.name](config, weights, spec, folder)
    return {"codec": config.name, "codebooks": len(spec.codebook_sizes), **model}


def _dac(config: CodecConfig, weights: Weights, spec: CodecSpec, folder: Path) -> dict[str, Any]:
    sizes = read_architecture(weights, choose_model(config, dac.MODELS)[1])
    parameters = read_parameters(weights, sizes)
    file = _file(parameters, folder, lambda seeded: Dac(spec, sizes, seeded, "cpu", "float32"))
    return {"kwargs": asdict(sizes), "checkpoint": file}


def _dacvae(config: CodecConfig, weights: Weights, spec: CodecSpec, folder: Path) -> dict[str, Any]:
    sizes = read_architecture(weights, choose_model(config, dacvae.MODELS)[1])
    parameters = Seeded() if weights.untrained else Checkpoint.read(weights.files[0])
    file = _file(parameters, folder, lambda seeded: DacVae(spec, sizes, seeded, "cpu", "float32"))
    return {"kwargs": asdict(sizes), "checkpoint": file}


def _encodec(config: CodecConfig, weights: Weights, spec: CodecSpec, folder: Path) -> dict[str, Any]:
    sizes, parameters = encodec_architecture.read_weights(weights)
    return {
        "kwargs": {
            "seanet": {"dimension": sizes.latent_dim, "n_filters": sizes.width},
            "quantizer": {
                "dimension": sizes.latent_dim,
                "n_q": sizes.n_codebooks,
                "bins": sizes.codebook_size,
            },
        },
        "checkpoint": _file(parameters, folder, lambda seeded: Encodec(config, sizes, seeded, "cpu")),
    }


def _dualcodec(config: CodecConfig, weights: Weights, spec: CodecSpec, folder: Path) -> dict[str, Any]:
    sizes, parameters, _ = dualcodec_architecture.read_weights(weights)
    *_, w2v_config, w2v_weights = weights.files
    statistics = folder / dualcodec.STATISTICS if weights.untrained else Path(weights.files[1])

    def build(seeded: Parameters) -> None:
        w2v_bert, seeded_statistics = W2vBert.read(w2v_config, w2v_weights, "cpu", "float32"), Recording()
        DualCodec(config, sizes, seeded, seeded_statistics, w2v_bert, "cpu")
        torch.save(seeded_statistics.state, statistics)

    return {
        "kwargs": {
            **asdict(sizes),
            "sample_rate": spec.sample_rate,
            "encoder_rates": dualcodec_architecture.STRIDES,
            "decoder_rates": dualcodec_architecture.STRIDES[::-1],
            "latent_dim": dualcodec_architecture.LATENT_DIM,
            "is_causal": True,
            "semantic_downsample_factor": dualcodec.POOLED,
        },
        "checkpoint": _file(parameters, folder, build),
        "statistics": str(statistics),
        "w2v_bert": str(Path(w2v_config).parent),
    }


def _file(parameters: Parameters, folder: Path, build: Callable[[Parameters], object]) -> str:
    """A checkpoint's tensors are only renamed: whatever else we do to them is what is being checked."""
    if isinstance(parameters, Checkpoint):
        state = dict(parameters.tensors)
    else:
        build(recording := Recording())
        state = recording.state
    torch.save(state, file := folder / "exported.pth")
    return str(file)


_EXPORTS = {"dac": _dac, "dacvae": _dacvae, "encodec": _encodec, "dualcodec": _dualcodec}

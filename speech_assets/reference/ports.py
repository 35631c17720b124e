"""transformers' ports of the codecs, holding the same weights as the makers' classes do."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from speech_assets.codecs import CodecConfig, dac_model
from speech_assets.codecs.checkpoint import Checkpoint
from speech_assets.codecs.encodec import architecture as encodec_architecture
from speech_assets.reference.export import makers_model


class Port(nn.Module):
    """(1, 1, samples) to one clip's encoding."""

    model: Any
    """What `save_pretrained` writes in the Hub's layout."""


class _Dac(Port):
    def __init__(self, makers: dict[str, Any], checkpoint: Checkpoint) -> None:
        super().__init__()
        self.codebooks, self.model = makers["codebooks"], transformers.DacModel(_dac_config(makers["kwargs"]))
        _fill(self.model, checkpoint, lambda key: _dac_name(key, makers["kwargs"]))

    def forward(self, audio: Tensor) -> Tensor:
        audio = functional.pad(audio, (0, _to_whole_hops(audio, self.model.config.hop_length)))
        return self.model.encode(audio, n_quantizers=self.codebooks).audio_codes[0]


class _DacVae(Port):
    """There is no port, so this is the encoder of DAC's, with DAC-VAE's strides and projection."""

    def __init__(self, makers: dict[str, Any], checkpoint: Checkpoint) -> None:
        super().__init__()
        sizes = makers["kwargs"]
        self.hop = (config := _dac_config(sizes)).hop_length
        self.model = transformers.DacModel(config).encoder
        self.projection = nn.Conv1d(sizes["latent_dim"], 2 * sizes["codebook_dim"], 1)
        _fill(self.model, checkpoint, lambda key: _dac_name(f"encoder.{key}", sizes))
        _fill(self.projection, checkpoint, lambda key: f"quantizer.in_proj.{key}")

    def forward(self, audio: Tensor) -> Tensor:
        audio = functional.pad(audio, (0, _to_whole_hops(audio, self.hop)), "reflect")
        return self.projection(self.model(audio))[0].chunk(2)[0].T


class _Encodec(Port):
    def __init__(self, makers: dict[str, Any], checkpoint: Checkpoint) -> None:
        super().__init__()
        self.kbps, self.model = (
            0.75 * makers["codebooks"],
            transformers.EncodecModel(transformers.EncodecConfig()),
        )

        def name(key: str) -> str:
            key = key.replace("parametrizations.weight.original0", "weight_g")
            return encodec_architecture.makers_name(
                key.replace("parametrizations.weight.original1", "weight_v")
            )

        _fill(self.model, checkpoint, name)

    def forward(self, audio: Tensor) -> Tensor:
        return self.model.quantizer.encode(self.model.encoder(audio), self.kbps)[:, 0]


PORTS = {"dac": _Dac, "dacvae": _DacVae, "encodec": _Encodec}


def port(config: CodecConfig) -> Port:
    """For weights of the published sizes, untrained or in the makers' layout."""
    with tempfile.TemporaryDirectory(prefix="speech-assets-port-") as folder:
        makers = makers_model(config, Path(folder))
        return PORTS[config.name](makers, Checkpoint.read(makers["checkpoint"])).eval().requires_grad_(False)


def _dac_config(sizes: dict[str, Any]) -> Any:
    return transformers.DacConfig(
        sampling_rate=sizes["sample_rate"],
        downsampling_ratios=list(sizes["encoder_rates"]),
        n_codebooks=sizes["n_codebooks"],
    )


def _dac_name(key: str, sizes: dict[str, Any]) -> str:
    return dac_model.makers_name(key, len(sizes["encoder_rates"]))


def _to_whole_hops(audio: Tensor, hop: int) -> int:
    """The padding needed. ONNX's remainder of a negative number is not Python's, so none is taken."""
    return (audio.shape[-1] + hop - 1) // hop * hop - audio.shape[-1]


@torch.no_grad()
def _fill(module: nn.Module, checkpoint: Checkpoint, makers_name: Callable[[str], str]) -> None:
    for key, tensor in module.state_dict().items():
        layer, _, kind = (name := makers_name(key)).rpartition(".")
        shape = tuple(tensor.shape)
        tensor.copy_(checkpoint.weight(layer, shape) if kind == "weight" else checkpoint.tensor(name, shape))

"""The sizes of a DAC or DAC-VAE model, and reading them from its weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from speech_assets.codecs.base import Weights
from speech_assets.codecs.weights import read_config
from speech_assets.errors import SpeechAssetsError

# Its `hop_length` is left out on purpose: published configurations have had it wrong.
_TRANSFORMERS_NAMES = {
    "encoder_hidden_size": "encoder_dim",
    "downsampling_ratios": "encoder_rates",
    "decoder_hidden_size": "decoder_dim",
    "n_codebooks": "n_codebooks",
    "codebook_size": "codebook_size",
    "codebook_dim": "codebook_dim",
    "sampling_rate": "sample_rate",
}


@dataclass(frozen=True)
class Architecture:
    """Named as the arguments of the makers' class, with its defaults."""

    sample_rate: int = 44100
    encoder_dim: int = 64
    encoder_rates: tuple[int, ...] = (2, 4, 8, 8)
    latent_dim: int = 1024
    decoder_dim: int = 1536
    decoder_rates: tuple[int, ...] = (8, 8, 4, 2)
    n_codebooks: int = 9
    codebook_size: int = 1024
    codebook_dim: int = 8

    @property
    def hop(self) -> int:
        return math.prod(self.encoder_rates)


def read_architecture(weights: Weights, default: Architecture) -> Architecture:
    """The sizes that the weights state, and the default's where they state none."""
    if weights.untrained:
        return default
    file = weights.files[0]
    if file.endswith(".json"):
        config = read_config(file)
        if config.get("model_type", "dac") != "dac":
            raise SpeechAssetsError(f"{file} describes a model of type {config['model_type']!r}, not 'dac'.")
        stated = {ours: config[name] for name, ours in _TRANSFORMERS_NAMES.items() if name in config}
    else:
        from speech_assets.codecs.checkpoint import Checkpoint

        metadata = Checkpoint.read(file).metadata
        stated = metadata.get("kwargs", {}) if isinstance(metadata, dict) else {}
    return _overridden(default, stated, file)


def _overridden(default: Architecture, stated: Mapping[str, Any], file: str) -> Architecture:
    if not isinstance(stated, Mapping):
        raise SpeechAssetsError(f"The metadata of {file} does not list the model's sizes.")
    sizes: dict[str, Any] = {}
    for field in fields(Architecture):
        if (value := stated.get(field.name)) is None:
            continue
        is_list = field.name.endswith("_rates")
        numbers = value if is_list and isinstance(value, list | tuple) else [value]
        if not numbers or not all(isinstance(number, int) and number > 0 for number in numbers):
            raise SpeechAssetsError(f"{file} gives {field.name} as {value!r}, which is not a usable size.")
        sizes[field.name] = tuple(numbers) if is_list else value
    found = replace(default, **sizes)
    sizes.setdefault("latent_dim", found.encoder_dim * 2 ** len(found.encoder_rates))
    sizes.setdefault("decoder_rates", found.encoder_rates[::-1])
    return replace(default, **sizes)

"""The sizes of an EnCodec model, and its weights under the makers' names from either layout."""

import math
import re
from dataclasses import dataclass

from speech_assets.codecs.base import CodecConfig, CodecSpec, Weights
from speech_assets.codecs.checkpoint import Checkpoint, Parameters, Seeded
from speech_assets.codecs.weights import kept_codebooks, read_config
from speech_assets.errors import SpeechAssetsError

SAMPLE_RATE = 24000
STRIDES = (2, 4, 5, 8)

# What changes the codes and yet no tensor's shape.
_REQUIRED_CONFIG = {
    "model_type": "encodec",
    "sampling_rate": SAMPLE_RATE,
    "audio_channels": 1,
    "use_causal_conv": True,
    "pad_mode": "reflect",
    "normalize": False,
    "chunk_length_s": None,
    "trim_right_ratio": 1.0,
}


@dataclass(frozen=True)
class Architecture:
    width: int = 32
    latent_dim: int = 128
    n_codebooks: int = 32
    codebook_size: int = 1024

    def spec(self, config: CodecConfig) -> CodecSpec:
        kept = kept_codebooks(config, self.n_codebooks)
        return CodecSpec(SAMPLE_RATE, math.prod(STRIDES), (self.codebook_size,) * kept)


def read_weights(weights: Weights) -> tuple[Architecture, Parameters]:
    """The makers' file states no sizes, so they are read off its tensors."""
    if weights.untrained:
        return Architecture(), Seeded()
    if len(weights.files) > 1:
        _check_config(weights.files[0])
    checkpoint = Checkpoint.read(weights.files[-1]).renamed(makers_name)
    codebook_size, latent_dim = checkpoint.codebook_shape("quantizer.vq.layers.0._codebook.embed")
    (width,) = checkpoint.shape("encoder.model.0.conv.conv.bias", dimensions=1)
    n_codebooks = sum(name.endswith("._codebook.embed") for name in checkpoint.tensors)
    return Architecture(width, latent_dim, n_codebooks, codebook_size), checkpoint


def _check_config(file: str) -> None:
    config = read_config(file)
    for key, required in _REQUIRED_CONFIG.items():
        if config.get(key, required) != required:
            raise SpeechAssetsError(
                f"{file} gives {key} as {config[key]!r}, where the 24 kHz EnCodec has {required!r}."
            )


def makers_name(name: str) -> str:
    """transformers' name for a parameter in the makers' spelling. Any other is left as it is."""
    if match := re.fullmatch(r"quantizer\.layers\.(\d+)\.codebook\.(\w+)", name):
        return f"quantizer.vq.layers.{match[1]}._codebook.{match[2]}"
    if match := re.fullmatch(r"(encoder|decoder)\.layers\.(\d+)\.(.+)", name):
        half, index, rest = match.groups()
        upsamples = half == "decoder" and index in ("3", "6", "9", "12")
        return (
            f"{half}.model.{index}.{rest.replace('conv.', 'convtr.convtr.' if upsamples else 'conv.conv.')}"
        )
    return name

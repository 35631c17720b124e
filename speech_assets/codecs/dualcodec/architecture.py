"""The sizes of a DualCodec model, and its weights."""

import math
from dataclasses import dataclass

from speech_assets.codecs.base import CodecConfig, CodecSpec, Weights
from speech_assets.codecs.checkpoint import Checkpoint, Parameters, Seeded
from speech_assets.codecs.weights import kept_codebooks

SAMPLE_RATE = 24000
STRIDES = (4, 5, 6, 8, 2)
LATENT_DIM = 1024
CONVNEXT_HIDDEN_DIM = 2048
CONVNEXT_TAPS = 7


@dataclass(frozen=True)
class Architecture:
    """Named as the arguments of the makers' class, with the values of `12hz_v1`."""

    encoder_dim: int = 32
    decoder_dim: int = 1536
    n_codebooks: int = 7
    """Acoustic ones."""
    codebook_size: int = 4096
    codebook_dim: int = 8
    semantic_codebook_size: int = 16384
    semantic_codebook_dim: int = 8
    convnext_dim: int = 768
    convnext_layers: int = 4

    def spec(self, config: CodecConfig) -> CodecSpec:
        sizes = (self.semantic_codebook_size, *[self.codebook_size] * self.n_codebooks)
        return CodecSpec(SAMPLE_RATE, math.prod(STRIDES), sizes[: kept_codebooks(config, len(sizes))])


def read_weights(weights: Weights) -> tuple[Architecture, Parameters, Parameters]:
    """The sizes (read off the tensors), the codec's parameters, and the statistics of w2v-bert's output."""
    if weights.untrained:
        return Architecture(), Seeded(), Seeded()
    checkpoint = Checkpoint.read(weights.files[0])

    def count(prefix: str, suffix: str) -> int:
        return sum(name.startswith(prefix) and name.endswith(suffix) for name in checkpoint.tensors)

    semantic = checkpoint.codebook_shape("semantic_vq.quantizers.0.codebook.weight")
    acoustic = checkpoint.codebook_shape("dac.quantizer.quantizers.0.codebook.weight")
    sizes = Architecture(
        encoder_dim=checkpoint.shape("dac.encoder.block.0.bias", dimensions=1)[0],
        decoder_dim=checkpoint.shape("dac.decoder.model.0.bias", dimensions=1)[0],
        n_codebooks=count("dac.quantizer.", ".codebook.weight"),
        codebook_size=acoustic[0],
        codebook_dim=acoustic[1],
        semantic_codebook_size=semantic[0],
        semantic_codebook_dim=semantic[1],
        convnext_dim=checkpoint.shape("convnext_encoder.0.bias", dimensions=1)[0],
        convnext_layers=count("convnext_encoder.", ".dwconv.bias"),
    )
    return sizes, checkpoint, Checkpoint.read(weights.files[1])

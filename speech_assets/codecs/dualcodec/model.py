"""DualCodec, loaded.

w2v-bert's pooled output goes through a ConvNeXt to the semantic code. A second ConvNeXt turns that code into
a latent, and the acoustic codes quantize what a DAC encoder's latent has beyond it.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech_assets.codecs.base import Codec, CodecConfig
from speech_assets.codecs.checkpoint import Parameters
from speech_assets.codecs.codes import checked_codes
from speech_assets.codecs.dac_layers import decoder_layers, encoder_layers, same_conv
from speech_assets.codecs.dac_quantizer import ResidualQuantizer
from speech_assets.codecs.dualcodec import POOLED, count_frames
from speech_assets.codecs.dualcodec.architecture import (
    CONVNEXT_HIDDEN_DIM,
    CONVNEXT_TAPS,
    LATENT_DIM,
    STRIDES,
    Architecture,
)
from speech_assets.codecs.dualcodec.features import features
from speech_assets.codecs.dualcodec.rows import Layers, by_tiles
from speech_assets.codecs.dualcodec.w2v_bert import W2vBert
from speech_assets.codecs.engine import Layer, Network
from speech_assets.codecs.linear import Linear


class DualCodec(Codec):
    """Row 0 of an encoding is the semantic codebook."""

    def __init__(
        self,
        config: CodecConfig,
        sizes: Architecture,
        parameters: Parameters,
        statistics: Parameters,
        w2v_bert: W2vBert,
        device: str,
    ) -> None:
        self.spec = sizes.spec(config)
        self._sizes, self._parameters, self._device, self._w2v_bert = sizes, parameters, device, w2v_bert
        self._mean = statistics.tensor("mean", (w2v_bert.width,), std=0.01).to(device)
        self._std = statistics.tensor("var", (w2v_bert.width,), mean=0.05, std=0.01).sqrt().to(device)

        layers = Layers(parameters, device, config.precision, epsilon=1e-6)
        width, depth = sizes.convnext_dim, sizes.convnext_layers
        self._narrow = _pointwise(layers, "convnext_encoder.0", w2v_bert.width, width)
        self._to_code = [_ConvNext(layers, f"convnext_encoder.{i + 1}", width) for i in range(depth)]
        self._semantic = ResidualQuantizer(
            parameters,
            "semantic_vq",
            latent_dim=width,
            count=1,
            codebook_size=sizes.semantic_codebook_size,
            codebook_dim=sizes.semantic_codebook_dim,
            device=device,
        )
        self._from_code = [_ConvNext(layers, f"convnext_decoder.{i}", width) for i in range(depth)]
        self._widen = _pointwise(layers, f"convnext_decoder.{depth}", width, LATENT_DIM, gain=0.1)

        self._acoustic = ResidualQuantizer(
            parameters,
            "dac.quantizer",
            latent_dim=LATENT_DIM,
            count=sizes.n_codebooks,
            codebook_size=sizes.codebook_size,
            codebook_dim=sizes.codebook_dim,
            kept=max(1, len(self.spec.codebook_sizes) - 1),
            device=device,
        )
        encoder, last = encoder_layers(parameters, "dac.encoder", sizes.encoder_dim, STRIDES, LATENT_DIM)
        projection = self._acoustic.weight
        self._encoder = Network(
            [*encoder, last.then(projection, self._acoustic.bias)], device, config.precision
        )
        self._projection = projection.T.to(device)
        parameters.check(self._decoder_layers)
        parameters.finish()

    @torch.inference_mode()
    def encode(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """A clip too short for one frame gives (codebooks, 0)."""
        long_enough = [clip for clip in clips if count_frames(len(clip))]
        encoded = iter(self._encode(long_enough) if long_enough else [])
        empty = np.empty((len(self.spec.codebook_sizes), 0), np.int16)
        return [
            next(encoded).cpu().numpy().astype(np.int16) if count_frames(len(clip)) else empty
            for clip in clips
        ]

    @torch.inference_mode()
    def decode(self, encoding: np.ndarray) -> np.ndarray:
        codes = checked_codes(encoding, self.spec, "DualCodec")
        (latents,) = self._semantic_latents([codes[:1]])
        if len(codes) > 1:
            latents = latents + self._acoustic.latents(codes[1:])
        return self._decoder([latents])[0][:, 0].cpu().numpy()

    def _encode(self, clips: Sequence[np.ndarray]) -> list[Tensor]:
        semantic = self._semantic_codes(clips)
        if len(self.spec.codebook_sizes) == 1:
            return semantic
        padded = [torch.from_numpy(np.pad(clip, (0, -len(clip) % self.spec.hop)))[:, None] for clip in clips]
        parts = zip(semantic, self._semantic_latents(semantic), self._encoder(padded), strict=True)
        return [
            torch.cat([codes, self._acoustic.codes(projected[: len(meant)] - meant @ self._projection)])
            for codes, meant, projected in parts
        ]

    def _semantic_codes(self, clips: Sequence[np.ndarray]) -> list[Tensor]:
        """(1, frames) for each clip."""
        steps = self._w2v_bert([features(clip) for clip in clips])
        pooled = [((each - self._mean) / self._std).unfold(0, POOLED, POOLED).mean(dim=2) for each in steps]
        lengths = [len(each) for each in pooled]
        rows = by_tiles(self._narrow, torch.cat(pooled))
        for block in self._to_code:
            rows = block(rows, lengths)
        return [self._semantic.codes(self._semantic.project(each)) for each in rows.split(lengths)]

    def _semantic_latents(self, codes: Sequence[Tensor]) -> Sequence[Tensor]:
        """(frames, latent_dim) for each clip's (1, frames)."""
        lengths = [each.shape[1] for each in codes]
        rows = torch.cat([self._semantic.latents(each) for each in codes])
        for block in self._from_code:
            rows = block(rows, lengths)
        return by_tiles(self._widen, rows).split(lengths)

    @cached_property
    def _decoder(self) -> Network:
        return Network(self._decoder_layers(self._parameters), self._device)

    def _decoder_layers(self, parameters: Parameters) -> list[Layer]:
        return decoder_layers(parameters, "dac.decoder", LATENT_DIM, self._sizes.decoder_dim, STRIDES[::-1])


class _ConvNext:
    """A causal ConvNeXt block."""

    def __init__(self, layers: Layers, name: str, width: int) -> None:
        self._filter = layers.depthwise(f"{name}.dwconv", width, CONVNEXT_TAPS, bias=True)
        self._norm = layers.norm(f"{name}.norm", width)
        names = f"{name}.pwconv1", f"{name}.pwconv2"
        self._feed_forward = layers.feed_forward(names, width, CONVNEXT_HIDDEN_DIM, functional.gelu)

    def __call__(self, rows: Tensor, lengths: Sequence[int]) -> Tensor:
        filtered = self._filter(rows, lengths)
        return by_tiles(lambda tile, it: self._feed_forward.add_to(tile, self._norm(it)), rows, filtered)


def _pointwise(layers: Layers, name: str, n_in: int, n_out: int, gain: float = 1.0) -> Linear:
    conv = same_conv(layers.parameters, name, n_in, n_out, taps=1, gain=gain)
    return layers.linear(conv.weight[..., 0], conv.bias)

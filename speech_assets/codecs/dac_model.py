"""DAC, loaded."""

import re
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch

from speech_assets.codecs.base import Codec, CodecSpec, Precision, Weights
from speech_assets.codecs.checkpoint import Checkpoint, Parameters, Seeded
from speech_assets.codecs.codes import checked_codes
from speech_assets.codecs.dac_architecture import Architecture
from speech_assets.codecs.dac_layers import decoder_layers, encoder_layers
from speech_assets.codecs.dac_quantizer import ResidualQuantizer
from speech_assets.codecs.engine import Layer, Network


class Dac(Codec):
    def __init__(
        self, spec: CodecSpec, sizes: Architecture, parameters: Parameters, device: str, precision: Precision
    ) -> None:
        self.spec = spec
        self._sizes, self._parameters, self._device = sizes, parameters, device
        layers, last = encoder_layers(
            parameters, "encoder", sizes.encoder_dim, sizes.encoder_rates, sizes.latent_dim
        )
        self._quantizer = ResidualQuantizer(
            parameters,
            "quantizer",
            latent_dim=sizes.latent_dim,
            count=sizes.n_codebooks,
            codebook_size=sizes.codebook_size,
            codebook_dim=sizes.codebook_dim,
            kept=len(spec.codebook_sizes),
            device=device,
        )
        parameters.check(self._decoder_layers)
        parameters.finish()
        layers.append(last.then(self._quantizer.weight, self._quantizer.bias))
        self._encoder = Network(layers, device, precision)

    def encode(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        padded = [torch.from_numpy(np.pad(clip, (0, -len(clip) % self.spec.hop)))[:, None] for clip in clips]
        codes = [self._quantizer.codes(projected) for projected in self._encoder(padded)]
        return [each.cpu().numpy().astype(np.int16) for each in codes]

    def decode(self, encoding: np.ndarray) -> np.ndarray:
        latents = self._quantizer.latents(checked_codes(encoding, self.spec, "DAC"))
        return self._decoder([latents])[0][:, 0].cpu().numpy()

    @cached_property
    def _decoder(self) -> Network:
        return Network(self._decoder_layers(self._parameters), self._device)

    def _decoder_layers(self, parameters: Parameters) -> list[Layer]:
        sizes = self._sizes
        return decoder_layers(parameters, "decoder", sizes.latent_dim, sizes.decoder_dim, sizes.decoder_rates)


def read_parameters(weights: Weights, architecture: Architecture) -> Parameters:
    """The weights under the makers' names, whichever layout they were saved in."""
    if weights.untrained:
        return Seeded()
    checkpoint = Checkpoint.read(weights.files[-1])
    if "encoder.conv1.bias" in checkpoint.tensors:
        return checkpoint.renamed(partial(makers_name, n_blocks=len(architecture.encoder_rates)))
    return checkpoint


_TRANSFORMERS_NAME = re.compile(r"(encoder|decoder)\.(?:block\.(\d+)\.)?(?:(res_unit\d)\.)?(\w+)\.(.+)")
_BLOCK_ORDER = {
    "encoder": ("res_unit1", "res_unit2", "res_unit3", "snake1", "conv1"),
    "decoder": ("snake1", "conv_t1", "res_unit1", "res_unit2", "res_unit3"),
}
_UNIT_ORDER = ("snake1", "conv1", "snake2", "conv2")


def makers_name(name: str, n_blocks: int) -> str:
    """transformers names the layers that the makers number. A name that fits neither is left as it is."""
    if not (match := _TRANSFORMERS_NAME.fullmatch(name)):
        return name
    half, block, unit, layer, parameter = match.groups()
    try:
        if block is None:
            path = [{"conv1": 0, "snake1": n_blocks + 1, "conv2": n_blocks + 2}[layer]]
        else:
            path = [int(block) + 1, _BLOCK_ORDER[half].index(unit or layer)]
            path += [_UNIT_ORDER.index(layer)] if unit else []
    except (KeyError, ValueError):
        return name
    stack = "encoder.block" if half == "encoder" else "decoder.model"
    return f"{stack}.{'.block.'.join(map(str, path))}.{parameter}"

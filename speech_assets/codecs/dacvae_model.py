"""DAC-VAE, loaded."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from speech_assets.codecs.base import Codec, CodecSpec, Precision
from speech_assets.codecs.checkpoint import Parameters
from speech_assets.codecs.dac_architecture import Architecture
from speech_assets.codecs.dac_layers import decoder_layers, encoder_layers, same_conv
from speech_assets.codecs.engine import Network
from speech_assets.errors import SpeechAssetsError

# The makers' decoder blocks hold the watermarker's layers between their own, and the
# watermarker's first two layers are the ones that turn the last block's output into audio.
_UNIT_POSITIONS = (4, 5, 8)
_OUTPUT_LAYERS = ("decoder.wm_model.encoder_block.pre.0", "decoder.wm_model.encoder_block.pre.1")


class DacVae(Codec):
    """`encode` gives the posterior's mean, where the makers draw a sample. `decode` adds no watermark."""

    def __init__(
        self, spec: CodecSpec, sizes: Architecture, parameters: Parameters, device: str, precision: Precision
    ) -> None:
        self.spec = spec
        self._sizes, self._parameters, self._device = sizes, parameters, device
        layers, last = encoder_layers(
            parameters, "encoder", sizes.encoder_dim, sizes.encoder_rates, sizes.latent_dim
        )
        dim = spec.latent_dim
        mean_and_scale = same_conv(parameters, "quantizer.in_proj", sizes.latent_dim, 2 * dim, taps=1)
        # The decoder is checked when it is first used, so a checkpoint without one still encodes.
        parameters.finish(ignore=lambda name: name.startswith(("decoder.", "quantizer.out_proj.")))
        layers.append(last.then(mean_and_scale.weight[:dim, :, 0], mean_and_scale.bias[:dim]))
        self._encoder = Network(layers, device, precision)

    def encode(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        padded = [np.pad(clip, (0, -len(clip) % self.spec.hop), mode="reflect") for clip in clips]
        latents = self._encoder([torch.from_numpy(clip)[:, None] for clip in padded])
        return [latent.cpu().numpy() for latent in latents]

    def decode(self, encoding: np.ndarray) -> np.ndarray:
        if encoding.ndim != 2 or encoding.shape[1] != self.spec.latent_dim:
            raise SpeechAssetsError(
                f"DAC-VAE decodes (frames, {self.spec.latent_dim}) latents, not shape {encoding.shape}."
            )
        return self._decoder([torch.from_numpy(encoding.astype(np.float32))])[0][:, 0].cpu().numpy()

    @cached_property
    def _decoder(self) -> Network:
        sizes, parameters = self._sizes, self._parameters
        widen = same_conv(parameters, "quantizer.out_proj", self.spec.latent_dim, sizes.latent_dim, taps=1)
        layers = decoder_layers(
            parameters,
            "decoder",
            sizes.latent_dim,
            sizes.decoder_dim,
            sizes.decoder_rates,
            unit_positions=_UNIT_POSITIONS,
            output_names=_OUTPUT_LAYERS,
        )
        return Network([widen, *layers], self._device)

"""Meta's DAC-VAE: DAC's encoder at 48 kHz, with continuous latents where DAC has codes."""

from speech_assets.codecs.base import Codec, CodecConfig, CodecFamily, CodecSpec, Weights
from speech_assets.codecs.dac_architecture import Architecture, read_architecture
from speech_assets.codecs.weights import HubModel, choose_model, locate_weights
from speech_assets.errors import SpeechAssetsError

MODELS = {
    "48khz": (
        HubModel("facebook/dacvae-watermarked", "8680102d141858a21bd533543966a2eb2e569f92"),
        Architecture(
            sample_rate=48000, encoder_rates=(2, 8, 10, 12), decoder_rates=(12, 10, 8, 2), codebook_dim=128
        ),
    )
}
LAYOUTS = (("weights.pth",),)


class DacVaeFamily(CodecFamily):
    title = "DAC-VAE"

    def locate(self, config: CodecConfig) -> Weights:
        published, _ = choose_model(config, MODELS)
        return locate_weights(config.weights, published, LAYOUTS)

    def describe(self, config: CodecConfig, weights: Weights) -> CodecSpec:
        return _spec(_architecture(config, weights))

    def load(self, config: CodecConfig, weights: Weights, device: str) -> Codec:
        from speech_assets.codecs.checkpoint import Checkpoint, Seeded
        from speech_assets.codecs.dacvae_model import DacVae

        architecture = _architecture(config, weights)
        parameters = Seeded() if weights.untrained else Checkpoint.read(weights.files[0])
        return DacVae(_spec(architecture), architecture, parameters, device, config.precision)


def _architecture(config: CodecConfig, weights: Weights) -> Architecture:
    if config.codebooks is not None:
        raise SpeechAssetsError("DAC-VAE gives latents and has no codebooks: remove the `codebooks` setting.")
    _, default = choose_model(config, MODELS)
    architecture = read_architecture(weights, default)
    if any(stride % 2 for stride in (*architecture.encoder_rates, *architecture.decoder_rates)):
        # The makers pad these differently from DAC, and have published no such model.
        raise SpeechAssetsError(f"{weights.files[0]} has an odd stride, which DAC-VAE does not support here.")
    return architecture


def _spec(architecture: Architecture) -> CodecSpec:
    return CodecSpec(architecture.sample_rate, architecture.hop, latent_dim=architecture.codebook_dim)


FAMILY = DacVaeFamily()

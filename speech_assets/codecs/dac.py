"""The Descript Audio Codec at 44.1, 24 and 16 kHz."""

from dataclasses import replace

from speech_assets.codecs.base import LARGEST_CODEBOOK, Codec, CodecConfig, CodecFamily, CodecSpec, Weights
from speech_assets.codecs.dac_architecture import Architecture, read_architecture
from speech_assets.codecs.weights import HubModel, choose_model, kept_codebooks, locate_weights
from speech_assets.errors import SpeechAssetsError

_HOP_320 = Architecture(encoder_rates=(2, 4, 5, 8), decoder_rates=(8, 5, 4, 2))

MODELS = {
    "44khz": (HubModel("descript/dac_44khz", "c1bc521685adf9cfe247bc39a5ca58917eda1ac4"), Architecture()),
    "24khz": (
        HubModel("descript/dac_24khz", "6ba020b5ba7d9d8076fb90db7e67f27e31980f6e"),
        replace(_HOP_320, sample_rate=24000, n_codebooks=32),
    ),
    "16khz": (
        HubModel("descript/dac_16khz", "7c2fc5e759f1f501aefc6e7a0265cc57f5d17ba7"),
        replace(_HOP_320, sample_rate=16000, n_codebooks=12),
    ),
}
LAYOUTS = (("config.json", "model.safetensors"), ("config.json", "pytorch_model.bin"), ("weights.pth",))


class DacFamily(CodecFamily):
    title = "Descript Audio Codec (DAC)"

    def locate(self, config: CodecConfig) -> Weights:
        published, _ = choose_model(config, MODELS)
        return locate_weights(config.weights, published, LAYOUTS)

    def describe(self, config: CodecConfig, weights: Weights) -> CodecSpec:
        return _spec(config, _architecture(config, weights))

    def load(self, config: CodecConfig, weights: Weights, device: str) -> Codec:
        from speech_assets.codecs.dac_model import Dac, read_parameters

        architecture = _architecture(config, weights)
        parameters = read_parameters(weights, architecture)
        return Dac(_spec(config, architecture), architecture, parameters, device, config.precision)


def _architecture(config: CodecConfig, weights: Weights) -> Architecture:
    _, default = choose_model(config, MODELS)
    architecture = read_architecture(weights, default)
    if architecture.codebook_size > LARGEST_CODEBOOK:
        raise SpeechAssetsError(
            f"{weights.files[0]} has codebooks of {architecture.codebook_size:,} entries, "
            f"and the limit is {LARGEST_CODEBOOK:,}."
        )
    return architecture


def _spec(config: CodecConfig, architecture: Architecture) -> CodecSpec:
    kept = kept_codebooks(config, architecture.n_codebooks)
    return CodecSpec(architecture.sample_rate, architecture.hop, (architecture.codebook_size,) * kept)


FAMILY = DacFamily()

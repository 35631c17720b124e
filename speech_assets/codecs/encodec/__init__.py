"""Meta's EnCodec at 24 kHz. Its bandwidths of 1.5, 3, 6, 12 and 24 kbps are 2, 4, 8, 16 and 32 codebooks."""

from speech_assets.codecs.base import Codec, CodecConfig, CodecFamily, CodecSpec, Weights
from speech_assets.codecs.weights import HubModel, choose_model, locate_weights

MODELS = {"24khz": HubModel("facebook/encodec_24khz", "c1dbe2ae3f1de713481a3b3e7c47f357092ee040")}
LAYOUTS = (
    ("config.json", "model.safetensors"),
    ("config.json", "pytorch_model.bin"),
    ("encodec_24khz-d7cc33bc.th",),
)


class EncodecFamily(CodecFamily):
    title = "EnCodec"
    batch_s = 120.0  # the LSTM steps through all the clips of a call together

    def locate(self, config: CodecConfig) -> Weights:
        return locate_weights(config.weights, choose_model(config, MODELS), LAYOUTS)

    def describe(self, config: CodecConfig, weights: Weights) -> CodecSpec:
        from speech_assets.codecs.encodec.architecture import read_weights

        return read_weights(weights)[0].spec(config)

    def load(self, config: CodecConfig, weights: Weights, device: str) -> Codec:
        from speech_assets.codecs.encodec.architecture import read_weights
        from speech_assets.codecs.encodec.model import Encodec

        return Encodec(config, *read_weights(weights), device)


FAMILY = EncodecFamily()

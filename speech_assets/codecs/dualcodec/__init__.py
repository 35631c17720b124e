"""Amphion's DualCodec at 12.5 frames a second: a semantic codebook over w2v-bert, then seven acoustic."""

from pathlib import Path

from speech_assets.codecs.base import Codec, CodecConfig, CodecFamily, CodecSpec, Weights
from speech_assets.codecs.weights import LOCAL, HubModel, choose_model, download, locate_weights
from speech_assets.errors import SpeechAssetsError

MODELS = {"12hz_v1": HubModel("amphion/dualcodec", "a4243540cfb149e38c82dc80dfa5c83d5e0af2a9")}
CHECKPOINT = "dualcodec_12hz_16384_4096.safetensors"
STATISTICS = "w2vbert2_mean_var_stats_emilia.pt"

W2V_BERT = HubModel("facebook/w2v-bert-2.0", "da985ba0987f70aaeb84a80f2851cfac8c697a7b")
W2V_BERT_FOLDER = "w2v-bert-2.0"
"""A folder of this name beside a local checkpoint takes the place of the Hub's model."""
W2V_BERT_FILES = ("preprocessor_config.json", "config.json", "model.safetensors")

POOLED = 4
"""Steps of w2v-bert in one frame."""


class DualCodecFamily(CodecFamily):
    """Its weights' files are the checkpoint and the statistics (unless untrained), then w2v-bert's.

    `untrained` has the real w2v-bert, and seeds the rest.
    """

    title = "DualCodec"
    batch_s = 30.0  # the clips of a call share each fetch of the linear layers' weights

    def locate(self, config: CodecConfig) -> Weights:
        own = locate_weights(config.weights, choose_model(config, MODELS), [(CHECKPOINT, STATISTICS)])
        if own.origin != LOCAL:
            return Weights((*own.files, *download(W2V_BERT, [W2V_BERT_FILES]).files), own.origin)
        folder = Path(own.files[0]).parent
        if not (folder / STATISTICS).is_file():
            raise SpeechAssetsError(f"DualCodec needs the makers' {STATISTICS} beside {own.files[0]}.")
        beside = folder / W2V_BERT_FOLDER
        w2v_bert = locate_weights(str(beside) if beside.is_dir() else "published", W2V_BERT, [W2V_BERT_FILES])
        return Weights((own.files[0], str(folder / STATISTICS), *w2v_bert.files), own.origin)

    def describe(self, config: CodecConfig, weights: Weights) -> CodecSpec:
        from speech_assets.codecs.dualcodec.architecture import read_weights

        return read_weights(weights)[0].spec(config)

    def load(self, config: CodecConfig, weights: Weights, device: str) -> Codec:
        from speech_assets.codecs.dualcodec.architecture import read_weights
        from speech_assets.codecs.dualcodec.model import DualCodec
        from speech_assets.codecs.dualcodec.w2v_bert import W2vBert

        sizes, parameters, statistics = read_weights(weights)
        w2v_bert = W2vBert.read(weights.files[-2], weights.files[-1], device, config.precision)
        return DualCodec(config, sizes, parameters, statistics, w2v_bert, device)

    def frames(self, spec: CodecSpec, n_samples: int) -> int:
        return count_frames(n_samples)


def count_frames(n_samples: int) -> int:
    """At 16 kHz, whole windows of 400 every 160; two to a step, rounding up; then whole pools of steps."""
    windows = max(0, 1 + (-(-2 * n_samples // 3) - 400) // 160)
    return (windows + 1) // 2 // POOLED


FAMILY = DualCodecFamily()

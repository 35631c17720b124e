"""A very narrow DualCodec and w2v-bert in the makers' layout: real strides and codebooks, seeded weights."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors.torch import save_file

from speech_assets.codecs import CodecConfig
from speech_assets.codecs.dualcodec import CHECKPOINT, STATISTICS, W2V_BERT_FOLDER
from speech_assets.codecs.dualcodec.architecture import Architecture
from speech_assets.codecs.dualcodec.model import DualCodec
from speech_assets.codecs.dualcodec.w2v_bert import N_LAYERS, Sizes, W2vBert
from speech_assets.reference.export import Recording

NARROW = Architecture(encoder_dim=1, decoder_dim=32, convnext_dim=16, convnext_layers=1)
NARROW_W2V_BERT = Sizes(16, 16, 1, 31, 64, 8, 1e-5)


def narrow_dualcodec(folder, seed=0) -> Path:
    """Writes a folder of weights, w2v-bert included, into the folder and returns it."""
    folder = Path(folder) / f"narrow_dualcodec_{seed}"
    beside = folder / W2V_BERT_FOLDER
    beside.mkdir(parents=True, exist_ok=True)
    semantic, parameters, statistics = Recording(seed), Recording(seed), Recording(seed)
    w2v_bert = W2vBert(NARROW_W2V_BERT, semantic, "cpu", "float32")
    DualCodec(CodecConfig("dualcodec"), NARROW, parameters, statistics, w2v_bert, "cpu")

    save_file(parameters.state, folder / CHECKPOINT)
    torch.save(statistics.state, folder / STATISTICS)
    # At their seeded strength, 17 narrow layers forget the audio and give one semantic code.
    for name, tensor in semantic.state.items():
        if name.endswith(("output_dense.weight", "linear_out.weight", "pointwise_conv2.weight")):
            tensor *= 0.2
    save_file(semantic.state, beside / "model.safetensors", {"format": "pt"})
    config = {
        **asdict(NARROW_W2V_BERT),
        "model_type": "wav2vec2-bert",
        "num_hidden_layers": N_LAYERS,
        "position_embeddings_type": "relative_key",
        "hidden_act": "swish",
        "mask_time_prob": 0.0,
    }
    (beside / "config.json").write_text(json.dumps(config))
    (beside / "preprocessor_config.json").write_text(
        '{"feature_extractor_type": "SeamlessM4TFeatureExtractor"}'
    )
    return folder

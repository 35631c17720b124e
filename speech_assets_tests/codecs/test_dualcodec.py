import pytest
import torch
import transformers

from speech_assets.codecs import CodecConfig
from speech_assets.codecs.dualcodec import STATISTICS, W2V_BERT_FOLDER
from speech_assets.codecs.dualcodec.features import features
from speech_assets.codecs.dualcodec.w2v_bert import N_LAYERS, W2vBert
from speech_assets.errors import SpeechAssetsError
from speech_assets_tests.codecs.narrow_dualcodec import narrow_dualcodec
from speech_assets_tests.codecs.speech import babble, load


@pytest.mark.parametrize("device", ["cpu", "cpu:0"], ids=["tuned", "as on a GPU"])
@torch.inference_mode()
def test_w2v_bert_is_transformers_near_and_far_and_with_a_half_step(tmp_path, device):
    folder = narrow_dualcodec(tmp_path) / W2V_BERT_FOLDER
    theirs = transformers.Wav2Vec2BertModel.from_pretrained(folder)
    ours = W2vBert.read(str(folder / "config.json"), str(folder / "model.safetensors"), device, "float32")
    clips = [features(babble(length, 24000, length)) for length in (2040, 72000, 72240, 31100)]
    assert {len(steps) - whole for steps, whole in clips} == {0, 1}
    for (steps, whole), hidden in zip(clips, ours(clips), strict=True):
        mask = (torch.arange(len(steps)) < whole)[None].long()
        expected = theirs(steps[None], mask, output_hidden_states=True).hidden_states[N_LAYERS][0]
        torch.testing.assert_close(hidden, expected, rtol=1e-4, atol=1e-4)


def test_a_checkpoint_without_its_statistics_is_refused(tmp_path):
    folder = narrow_dualcodec(tmp_path)
    (folder / STATISTICS).unlink()
    with pytest.raises(SpeechAssetsError, match=STATISTICS):
        load(CodecConfig("dualcodec", str(next(folder.glob("*.safetensors")))))

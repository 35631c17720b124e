import json

import pytest
import torch

from speech_assets.codecs import CodecConfig
from speech_assets.codecs.checkpoint import Seeded
from speech_assets.codecs.encodec.lstm import PlainLstm, TunedLstm, lstm_state
from speech_assets.errors import SpeechAssetsError
from speech_assets_tests.codecs.speech import load


@pytest.mark.parametrize("loudness", [1e-3, 1, 300])
@torch.inference_mode()
def test_the_tuned_and_batched_lstms_are_torchs(loudness):
    torch.manual_seed(0)
    state = lstm_state(Seeded(), "lstm", 32)
    clips = [loudness * torch.randn(steps, 32) for steps in (5, 70, 1, 33, 32, 70, 9, 2)]
    plain, tuned = PlainLstm(state, "cpu"), TunedLstm(state)
    torch.testing.assert_close(tuned(clips), plain(clips), rtol=1e-5, atol=1e-4)
    torch.testing.assert_close(plain.batched(clips), plain(clips), rtol=1e-5, atol=1e-4)
    for clip, in_company in zip(clips, tuned(clips), strict=True):
        assert torch.equal(tuned([clip])[0], in_company)


def test_the_48_khz_model_is_refused_by_its_configuration(encodec_weights, tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(encodec_weights.read_bytes())
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "encodec", "sampling_rate": 48000}))
    with pytest.raises(SpeechAssetsError, match="gives sampling_rate as 48000"):
        load(CodecConfig("encodec", str(tmp_path)))

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech_assets.audio import whisper
from speech_assets.audio.synthesis import Piper
from speech_assets.audio.transcribe import TranscriptCheck, word_error_rate
from speech_assets.audio.waveform import Waveform
from speech_assets.errors import SpeechAssetsError

TINY = "openai/whisper-tiny"
CHECK = TranscriptCheck(model=TINY, language="en")
FIRST, SECOND = "a small boat sails past the old stone bridge", "two children are painting a wooden fence"


@pytest.fixture(scope="module")
def speech():
    return {text: Piper().speak(text, "en_US-ljspeech-medium") for text in (FIRST, SECOND)}


@pytest.fixture
def local_whisper(tmp_path):
    (tmp_path / "whisper").mkdir()
    for file in whisper.locate(TINY, "model").files:
        (tmp_path / "whisper" / file.rpartition("/")[2]).symlink_to(file)
    return tmp_path / "whisper"


def test_the_right_transcript_is_kept_and_a_swapped_one_shows_what_was_heard(speech):
    heard = CHECK.hear(speech[FIRST], "cpu")
    assert CHECK.verdict(FIRST, heard) is None
    drop = CHECK.verdict(SECOND, heard)
    assert (drop.reason, drop.limit, drop.setting) == ("transcript_mismatch", 0.5, "max_wer")
    assert drop.value > 0.8
    assert "bridge" in drop.detail
    assert (
        TranscriptCheck(model=TINY).hear(speech[FIRST], "cpu") == heard
    )  # again, and detecting the language


def test_speech_after_30_s_is_heard(speech):
    first, second = speech.values()
    samples = np.concatenate([first.samples, np.zeros(29 * first.rate, np.float32), second.samples])
    heard = CHECK.hear(Waveform(samples, first.rate), "cpu")
    assert word_error_rate(f"{FIRST} {SECOND}", heard) < 0.25


@pytest.mark.parametrize(
    ("text", "heard", "rate"),
    [
        ("THE CAT SAT DOWN", " The cat, sat down!", 0),
        ("the cat sat down", "the dog sat", 0.5),
        ("yes", "yes yes yes", 2),
        ("the cat", "", 1),
        ("MISTER SMITH HAS TWENTY FIVE DOGS", "Mr. Smith has 25 dogs.", 0),
        ("i do n't know", "I don’t know", 0),
        ("a dog (asleep) at home", "a dog asleep at home", 0),
        ("(laughs)", "", 1),
        ("今天天气很好。", "今天天汽很好", 1 / 6),
        ("我用iPhone拍照", "我用 iphone 拍照", 0),
        ("วันนี้", "วัน นี้", 0),
        ("मैं घर जाता हूँ", "मैं घर जाती हूँ", 0.25),
        ("Straße", "STRASSE", 0),
        ("...", "", 0),
        ("...", "thank you", 2),
        pytest.param("9" * 5000, "nine", 1, id="a very long number"),
    ],
)
def test_word_error_rate(text, heard, rate):
    assert word_error_rate(text, heard) == pytest.approx(rate)


number_words = st.lists(
    st.sampled_from(["one", "point", "hundred", "and", "double", "$", "1.5", "oh", "cents"])
)


@given(*[st.text() | number_words.map(" ".join)] * 2)
def test_any_text_has_a_rate_and_matches_itself(text, heard):
    assert word_error_rate(text, text) == 0
    assert 0 <= word_error_rate(text, heard) < float("inf")


def test_a_rate_at_the_limit_is_kept():
    assert CHECK.verdict("red green blue pink", "red green") is None
    assert CHECK.verdict("red green blue pink", "red").value == 0.75


def test_the_identity_is_what_decides_the_hearing():
    assert TranscriptCheck(model=TINY, language="EN-us", max_wer=0.1).identity() == CHECK.identity()
    assert TranscriptCheck(model=TINY, language="de").identity() != CHECK.identity()
    assert pickle.loads(pickle.dumps(CHECK)) == CHECK


def test_a_local_model_is_relative_to_the_recipe_and_its_place_stays_private(local_whisper):
    check = TranscriptCheck.model_validate(
        {"model": "whisper"}, context={"folder": str(local_whisper.parent)}
    )
    check.prepare()
    assert check.model == str(local_whisper)
    assert str(local_whisper.parent) not in json.dumps([check.identity(), check.public()])


def test_an_unknown_language_is_refused_before_any_clip():
    with pytest.raises(SpeechAssetsError, match=r"does not know 'english'.* en, "):
        TranscriptCheck(model=TINY, language="English").prepare()


def test_weights_that_do_not_fit_are_an_error_and_not_noise(local_whisper, speech):
    config = json.loads((local_whisper / "config.json").read_text())
    (local_whisper / "config.json").unlink()
    (local_whisper / "config.json").write_text(json.dumps({**config, "decoder_layers": 5}))
    with pytest.raises(SpeechAssetsError, match=r"decoder\.layers\.4.* is missing"):
        TranscriptCheck(model=str(local_whisper)).hear(speech[FIRST], "cpu")


def test_damaged_weights_are_an_error(local_whisper, speech):
    (local_whisper / "model.safetensors").unlink()
    shutil.copy(local_whisper / "config.json", local_whisper / "model.safetensors")
    with pytest.raises(SpeechAssetsError, match="cannot be loaded"):
        TranscriptCheck(model=str(local_whisper)).hear(speech[FIRST], "cpu")


def test_an_unreachable_model_names_the_setting_to_change(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(
        SpeechAssetsError, match=r"nobody/whisper@main.*set `model` to a local copy"
    ) as raised:
        TranscriptCheck(model="nobody/whisper").prepare()
    assert "untrained" not in str(raised.value)


def test_settings_load_without_the_heavy_libraries():
    code = (
        "import sys, speech_assets.audio.synthesis, speech_assets.audio.transcribe;"
        "import speech_assets.scoring.scorer;"
        "print(*{'torch', 'transformers', 'av', 'onnxruntime', 'piper', 'httpx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []

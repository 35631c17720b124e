import json
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from speech_assets.audio import pretrained
from speech_assets.audio.synthesis import Piper, Synthesizer
from speech_assets.audio.synthesis.piper import HUB_VOICES
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Rejected

VOICE = "en_US-ljspeech-medium"
TEXT = "A red kite. It flies!"


@pytest.fixture
def local_voice(tmp_path):
    name = f"en/en_US/ljspeech/medium/{VOICE}.onnx"
    model, config = pretrained.locate(HUB_VOICES, [(name, f"{name}.json")], "voices").files
    (tmp_path / "mine.onnx").symlink_to(model)
    shutil.copy(config, tmp_path / "mine.onnx.json")
    return tmp_path / "mine.onnx"


def test_piper_is_the_default_engine():
    assert TypeAdapter(Synthesizer).validate_python({"speed": 1.1}) == Piper(speed=1.1)
    assert Piper().concurrency is None


def test_speech_repeats_exactly_in_threads_and_in_another_process():
    piper = Piper()
    speech = piper.speak(TEXT, VOICE)
    assert (speech.rate, speech.samples.dtype) == (22_050, np.float32)
    assert 1 < speech.duration_s < 3
    with ThreadPoolExecutor(2) as pool:
        for again in pool.map(piper.speak, [TEXT] * 2, [VOICE] * 2):
            np.testing.assert_array_equal(again.samples, speech.samples)
    code = (
        "import pickle, sys; piper = pickle.load(sys.stdin.buffer);"
        f"piper.speak({TEXT!r}, {VOICE!r}).samples.dump(sys.stdout.buffer)"
    )
    elsewhere = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(piper))
    np.testing.assert_array_equal(pickle.loads(elsewhere), speech.samples)


def test_speed_changes_the_speech_and_the_identity():
    assert Piper(speed=2).speak(TEXT, VOICE).duration_s < 0.8 * Piper().speak(TEXT, VOICE).duration_s
    assert Piper(speed=2).identity(VOICE) != Piper().identity(VOICE)


def test_a_caption_is_never_read_as_phonemes_or_commands():
    marked, plain = (Piper().speak(text, VOICE) for text in ("a [[big]]\0\ud800dog", "a big dog"))
    np.testing.assert_array_equal(marked.samples, plain.samples)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("...", "synthesis_failed"),
        (" ", "synthesis_failed"),
        pytest.param("a " * 1001, "too_long", id="long"),
    ],
)
def test_a_text_that_cannot_be_spoken_is_a_drop(text, reason):
    with pytest.raises(Rejected) as rejected:
        Piper().speak(text, VOICE)
    assert rejected.value.drop.reason == reason


def test_voices_are_shared_evenly():
    counts = Counter(Piper().voice_for(str(number), "a dog") for number in range(1000))
    assert counts.keys() == set(Piper().voices)
    assert min(counts.values()) > 450


@given(st.text(), st.text(), st.permutations([f"{name}.onnx" for name in "abcd"]))
def test_a_new_voice_moves_no_sample_between_the_others(sample_id, text, voices):
    before = Piper(voices=["a.onnx", "b.onnx", "c.onnx"]).voice_for(sample_id, text)
    assert Piper(voices=voices).voice_for(sample_id, text) in (before, "d")


def test_a_local_voice_is_known_by_its_content(local_voice):
    piper = Piper.model_validate({"voices": ["mine.onnx"]}, context={"folder": str(local_voice.parent)})
    piper.prepare()
    assert piper.identity(piper.voice_for("1", TEXT)) == Piper().identity(VOICE)
    assert str(local_voice.parent) not in json.dumps(piper.public())
    with local_voice.with_suffix(".onnx.json").open("a") as config:
        config.write("\n")
    assert piper.identity("mine") != Piper().identity(VOICE)


def test_a_voice_without_its_json_says_so(local_voice):
    local_voice.with_suffix(".onnx.json").unlink()
    with pytest.raises(SpeechAssetsError, match=r"needs .*mine\.onnx\.json"):
        Piper(voices=[str(local_voice)]).prepare()


def test_a_damaged_voice_fails_the_run(local_voice):
    local_voice.unlink()
    local_voice.write_bytes(b"not a model")
    with pytest.raises(SpeechAssetsError, match="cannot be loaded as a Piper voice"):
        Piper(voices=[str(local_voice)]).speak(TEXT, "mine")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "piper", None)
    with pytest.raises(SpeechAssetsError, match=r"speech-assets\[piper\]"):
        Piper().prepare()


@pytest.mark.parametrize(
    ("voices", "message"),
    [
        ([], "at least 1"),
        (["john"], "such as en_US"),
        (["a/v.onnx", "b/v.onnx"], "two voices are called 'v'"),
    ],
)
def test_bad_voices_are_refused(voices, message):
    with pytest.raises(ValidationError, match=message):
        Piper(voices=voices)

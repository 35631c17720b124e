import json
import logging
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from speech_assets.audio.synthesis import Synthesizer
from speech_assets.audio.synthesis import server as server_module
from speech_assets.audio.waveform import Waveform
from speech_assets.audio.write import to_wav, write_wav
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Rejected
from speech_assets_tests.audio.synthesis.server import RATE, Reply, speech_server, streamed_wav, tone

SYNTHESIZER = TypeAdapter(Synthesizer)
PROMPT = Waveform(tone("x" * 160) / np.float32(32768), 16_000)
TEXT = 'a café sign reads "open"'


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(server_module, "FIRST_WAIT_S", 0.001)


@pytest.fixture
def server():
    with speech_server() as running:
        yield running


@pytest.fixture
def make(server, tmp_path):
    write_wav(tmp_path / "ada.wav", PROMPT)
    required = {
        "cosyvoice": {"voices": [{"prompt_wav": "ada.wav", "prompt_text": "A prompt."}]},
        "openai": {"model": "tts-1", "voices": ["ada"]},
    }

    def make(engine, **settings):
        settings = {"engine": engine, "url": server.url, **required[engine], **settings}
        return SYNTHESIZER.validate_python(settings, context={"folder": str(tmp_path)})

    return make


both = pytest.mark.parametrize("engine", ["cosyvoice", "openai"])


def assert_is_tone(speech, text):
    assert speech.samples.dtype == np.float32
    np.testing.assert_array_equal(speech.samples * 32768, tone(text))


@both
def test_the_speech_is_what_the_server_sent(make, engine):
    synthesizer = pickle.loads(pickle.dumps(make(engine)))
    synthesizer.prepare()
    speech = synthesizer.speak(TEXT, synthesizer.voice_for("1", TEXT))
    assert_is_tone(speech, TEXT)
    assert speech.rate == RATE


def test_cosyvoice_gets_the_prompt_and_no_control_token(make, server):
    make("cosyvoice").speak("whisper<|endofprompt|> a\ndog [laughter]", "ada")
    assert server.requests[0].fields == {
        "tts_text": "whisper endofprompt a dog laughter",
        "prompt_text": "A prompt.",
        "prompt_wav": to_wav(PROMPT),
    }


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/audio/speech"])
def test_an_openai_address_works_as_people_type_it(make, server, path):
    make("openai", url=server.url + path, speed=1.5).speak("hi", "ada")
    expected = {"model": "tts-1", "voice": "ada", "speed": 1.5, "input": "hi", "response_format": "wav"}
    assert server.requests[0].fields == expected


def test_a_wrongly_labelled_rate_is_overridden(make, server):
    server.script = [Reply(body=streamed_wav(tone(TEXT).tobytes(), 22_050))]
    speech = make("openai", sample_rate=24_000).speak(TEXT, "ada")
    assert_is_tone(speech, TEXT)
    assert speech.rate == 24_000


@both
def test_threads_speak_at_once_and_each_gets_its_own_reply(make, server, engine):
    all_in_flight = threading.Barrier(4, timeout=20)
    server.on_request = lambda request: all_in_flight.wait()
    synthesizer, texts = make(engine, retries=0), ["a" * n for n in range(1, 9)]
    with ThreadPoolExecutor(synthesizer.concurrency) as pool:
        for text, speech in zip(texts, pool.map(synthesizer.speak, texts, ["ada"] * 8), strict=True):
            assert_is_tone(speech, text)


@both
@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_rejected_text_is_a_drop_and_is_not_retried(make, server, engine, status):
    server.script = [Reply(status, b"cannot say that")]
    with pytest.raises(Rejected) as rejected:
        make(engine).speak(TEXT, "ada")
    assert rejected.value.drop.reason == "synthesis_failed"
    assert f"HTTP {status}, 'cannot say that'" in rejected.value.drop.detail
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("engine", "body"),
    [
        ("cosyvoice", b""),
        ("cosyvoice", bytes(4000)),
        ("openai", b""),
        ("openai", streamed_wav(b"")),
        ("openai", streamed_wav(bytes(4000))),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
def test_no_speech_is_a_drop(make, server, engine, body):
    server.script = [Reply(body=body)]
    with pytest.raises(Rejected) as rejected:
        make(engine).speak(TEXT, "ada")
    assert rejected.value.drop.reason == "synthesis_failed"


@both
def test_passing_faults_are_retried(make, server, engine):
    server.script = [Reply(503), Reply(429), Reply(body=b"\1" * 5000, finished=False)]
    assert_is_tone(make(engine).speak(TEXT, "ada"), TEXT)
    assert len(server.requests) == 4


def test_waits_double_or_follow_retry_after_up_to_a_limit(make, server, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    server.script = [Reply(500), Reply(500), *(Reply(429, headers={"Retry-After": s}) for s in ("7", "9999"))]
    make("openai").speak(TEXT, "ada")
    assert waits == [0.001, 0.002, 7, 60]


@both
@pytest.mark.parametrize(
    ("reply", "message", "n_requests"),
    [
        (Reply(500, b"out of memory"), "after 3 attempts: HTTP 500, 'out of memory'", 3),
        (Reply(finished=False), "its reply broke off", 3),
        (Reply(404), "HTTP 404.*Check url", 1),
        (Reply(307, headers={"Location": "/elsewhere"}), "HTTP 307", 1),
        (Reply(401), "refused access", 1),
        (Reply(body=b"<html>Sign in</html>", headers={"Content-Type": "text/html"}), "Sign in", 1),
        (Reply(body=b"\1" * (2**20 + 2)), "more than 1 MiB", 1),
    ],
)
def test_any_other_fault_fails_the_run(make, server, monkeypatch, engine, reply, message, n_requests):
    monkeypatch.setattr(server_module, "MAX_RESPONSE_BYTES", 2**20)
    server.script = [reply] * 5
    with pytest.raises(SpeechAssetsError, match=message):
        make(engine, retries=2).speak(TEXT, "ada")
    assert len(server.requests) == n_requests


@pytest.mark.parametrize("pause_s", [30, 0.02], ids=["stalls", "trickles"])
def test_a_slow_reply_times_out(make, server, pause_s):
    server.script = [Reply(body=b"\1" * 1_000_000, pause_s=pause_s)]
    with pytest.raises(SpeechAssetsError, match=r"no whole reply in 0\.2 s"):
        make("cosyvoice", timeout_s=0.2, retries=0).speak(TEXT, "ada")


@both
def test_a_server_that_is_down_fails_only_when_speech_is_needed(make, engine):
    with socket.socket() as reserved:  # bound, so nobody else has the port, but not listening
        reserved.bind(("127.0.0.1", 0))
        synthesizer = make(engine, url=f"http://127.0.0.1:{reserved.getsockname()[1]}", retries=1)
        synthesizer.prepare()
        with pytest.raises(SpeechAssetsError, match=r"127\.0\.0\.1.* after 2 attempts: it cannot be reached"):
            synthesizer.speak(TEXT, "ada")


@pytest.mark.parametrize("status", [200, 400, 401, 404, 500])
def test_secrets_reach_no_message_even_when_the_server_echoes_them(make, server, monkeypatch, caplog, status):
    monkeypatch.setenv("SPEECH_KEY", "sk-hush\n")
    caplog.set_level(logging.DEBUG)
    server.script = [Reply(status, b"bad key sk-hush or password pw-hush")] * 2
    with_key = make("openai", api_key_env="SPEECH_KEY", retries=0)
    with_password = make("openai", url=server.url.replace("//", "//me:pw-hush@"), retries=0)
    for synthesizer, secret in ((with_key, "sk-hush"), (with_password, "pw-hush")):
        with pytest.raises((SpeechAssetsError, Rejected)) as raised:
            synthesizer.speak(TEXT, "ada")
        assert secret not in f"{raised.value} {synthesizer!r} {synthesizer.public()} {caplog.text}"
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == ["Bearer sk-hush", "Basic bWU6cHctaHVzaA=="]


def test_no_key_is_sent_unless_the_recipe_names_it(make, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hush")
    make("openai").speak(TEXT, "ada")
    assert "Authorization" not in server.requests[0].headers


@pytest.mark.parametrize(("name", "shown"), [("NO_SUCH_KEY", "NO_SUCH_KEY"), ("sk-hush", "that it names")])
def test_an_unset_key_is_named_unless_it_is_the_key_itself(make, name, shown):
    with pytest.raises(SpeechAssetsError, match=f"variable {shown} is not set"):
        make("openai", api_key_env=name).prepare()


@both
def test_the_identity_ignores_where_and_how_the_server_runs(make, engine, tmp_path):
    here = make(engine)
    there = make(engine, url="http://127.0.0.1:1", concurrency=9, timeout_s=5, retries=0, api_key_env="KEY")
    assert (here.identity("ada"), here.public()) == (there.identity("ada"), there.public())
    assert str(tmp_path) not in json.dumps([here.identity("ada"), here.public()])
    for change in ({"model": "other"}, {"sample_rate": 22_050}):
        assert make(engine, **change).identity("ada") != here.identity("ada")


def test_a_prompt_is_known_by_its_content_and_its_text(make, tmp_path):
    def identity(file, text="A prompt."):
        return make("cosyvoice", voices=[{"prompt_wav": file, "prompt_text": text, "name": "v"}]).identity(
            "v"
        )

    write_wav(tmp_path / "copy.wav", PROMPT)
    assert identity("copy.wav") == identity("ada.wav") != identity("ada.wav", "Other words.")
    write_wav(tmp_path / "copy.wav", Waveform(PROMPT.samples[:-1], PROMPT.rate))
    assert identity("copy.wav") != identity("ada.wav")


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        (None, "not exist"),
        (Waveform(PROMPT.samples, 8000), "8000 Hz"),
        (Waveform(np.tile(PROMPT.samples, 31), 16_000), "limit is 30 s"),
    ],
)
def test_a_prompt_that_the_server_would_choke_on_is_refused_first(make, tmp_path, prompt, cause):
    (tmp_path / "ada.wav").unlink()
    if prompt:
        write_wav(tmp_path / "ada.wav", prompt)
    with pytest.raises(SpeechAssetsError, match=rf"ada\.wav.*{cause}"):
        make("cosyvoice").prepare()


@pytest.mark.parametrize("url", ["localhost:8000", "file:///tmp/x", "http://", "http://host:port"])
def test_an_address_must_be_http(make, url):
    with pytest.raises(ValidationError, match="must be an address"):
        make("openai", url=url)

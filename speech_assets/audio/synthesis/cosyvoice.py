"""CosyVoice2, through the server in its own repository (`runtime/python/fastapi/server.py`)."""

from __future__ import annotations

import functools
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import Field

from speech_assets.audio import pretrained
from speech_assets.audio.synthesis.server import Server
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Audio, Blob, Rejected
from speech_assets.settings import PRIVATE, Location, Settings

if TYPE_CHECKING:
    from speech_assets.audio.waveform import Waveform

_ROUTE = "/inference_zero_shot"
# The server fails in mid-reply, without saying why, on a prompt outside these limits.
_MAX_PROMPT_S = 30
_MIN_PROMPT_RATE = 16_000


class Prompt(Settings):
    """A recording whose voice CosyVoice imitates."""

    prompt_wav: Annotated[Location, PRIVATE]
    """An audio file of at most 30 s, at 16 kHz or more."""
    prompt_text: str = Field(min_length=1)
    """What is said in it."""
    name: str | None = None
    """The voice's name in the lineage. By default it is the file's, without the extension."""


class CosyVoice(Server):
    """Zero-shot synthesis on a CosyVoice server."""

    markup: ClassVar[str] = "<>|[]"  # <|endofprompt|>, <strong>, [laughter]
    broken_reply_hint: ClassVar[str] = (
        "Its log says why. For `Invalid file: tensor`, mend its server.py as docs/synthesis.md shows."
    )

    engine: Literal["cosyvoice"] = "cosyvoice"
    url: Annotated[str, PRIVATE] = Field("http://127.0.0.1:50000", repr=False)
    """Where the server listens."""
    voices: tuple[Prompt, ...] = Field(min_length=1)
    model: str = "CosyVoice2-0.5B"
    """What the server runs. It cannot be asked, so this label keeps two models' speech apart."""
    sample_rate: int = Field(24_000, ge=8_000, le=192_000)
    """The rate of the server's replies, which have no header."""

    @property
    def voice_names(self) -> tuple[str, ...]:
        return tuple(prompt.name or PurePath(prompt.prompt_wav).stem for prompt in self.voices)

    def identity(self, voice: str) -> dict[str, Any]:
        prompt = self._prompt(voice)
        _wav(prompt)  # a missing file gets its own message
        return {
            "engine": self.engine,
            "model": self.model,
            "prompt_wav": pretrained.digest(prompt.prompt_wav),
            "prompt_text": prompt.prompt_text,
            "sample_rate": self.sample_rate,
        }

    def prepare(self) -> None:
        super().prepare()
        for prompt in self.voices:
            _wav(prompt)

    def _synthesize(self, text: str, voice: str) -> Waveform:
        import numpy as np

        from speech_assets.audio.waveform import Waveform

        prompt = self._prompt(voice)
        reply, media_type = self._post(
            urlsplit(self.url).path.rstrip("/").removesuffix(_ROUTE) + _ROUTE,
            data={"tts_text": text, "prompt_text": prompt.prompt_text},
            files={"prompt_wav": ("prompt.wav", _wav(prompt), "audio/wav")},
        )
        # Any bytes would pass for samples, so a page, a JSON error or a WAV file must be told apart here.
        if (
            len(reply) % 2
            or reply.startswith(b"RIFF")
            or media_type.startswith(("text/", "application/json"))
        ):
            raise self._error(f"did not answer with CosyVoice's bare 16-bit samples: {self._quote(reply)}.")
        return Waveform(np.frombuffer(reply, "<i2").astype(np.float32) / 32768, self.sample_rate)

    def _prompt(self, voice: str) -> Prompt:
        return self.voices[self.voice_names.index(voice)]


def _wav(prompt: Prompt) -> bytes:
    return _checked_wav(prompt.prompt_wav, pretrained.stamps(prompt.prompt_wav))


@functools.cache
def _checked_wav(path: str, stamped: object) -> bytes:
    from speech_assets.audio.decode import decode
    from speech_assets.audio.write import to_wav

    try:
        waveform = decode(Audio(Blob(path)), _MAX_PROMPT_S)
    except Rejected as unfit:
        raise SpeechAssetsError(f"prompt_wav: {path} cannot be a prompt. {unfit.drop.detail}") from None
    if waveform.rate < _MIN_PROMPT_RATE:
        raise SpeechAssetsError(
            f"prompt_wav: {path} is at {waveform.rate} Hz, and CosyVoice needs {_MIN_PROMPT_RATE} or more."
        )
    return to_wav(waveform)

"""Any server that offers OpenAI's `/v1/audio/speech`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from speech_assets.audio.synthesis.base import failed
from speech_assets.audio.synthesis.server import Server
from speech_assets.sample import Audio, Blob, Rejected

if TYPE_CHECKING:
    from speech_assets.audio.waveform import Waveform

_ROUTE = "/audio/speech"
_MAX_SPEECH_S = 1200
_NO_SPEECH = ("empty_audio", "silent")


class OpenAISpeech(Server):
    """An OpenAI-style speech endpoint."""

    engine: Literal["openai"] = "openai"
    model: str = Field(min_length=1)
    """The server's name for the model."""
    voices: tuple[str, ...] = Field(min_length=1)
    """The server's names for the voices."""
    speed: float | None = Field(None, ge=0.25, le=4)
    instructions: str | None = None
    """How to speak, for models that take it."""
    sample_rate: int | None = Field(None, ge=8_000, le=192_000)
    """The true rate of the replies, for a server that labels them wrongly."""

    @property
    def voice_names(self) -> tuple[str, ...]:
        return self.voices

    def identity(self, voice: str) -> dict[str, Any]:
        return {"engine": self.engine, **self._request(voice), "sample_rate": self.sample_rate}

    def _request(self, voice: str) -> dict[str, Any]:
        given = {"model": self.model, "voice": voice, "speed": self.speed, "instructions": self.instructions}
        return {name: value for name, value in given.items() if value is not None}

    def _synthesize(self, text: str, voice: str) -> Waveform:
        from speech_assets.audio.decode import decode
        from speech_assets.audio.waveform import Waveform

        base = urlsplit(self.url).path.rstrip("/") or "/v1"
        reply, _ = self._post(
            base.removesuffix(_ROUTE) + _ROUTE,
            json={**self._request(voice), "input": text, "response_format": "wav"},
        )
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "reply")
            file.write_bytes(reply)
            try:
                speech = decode(Audio(Blob(str(file))), _MAX_SPEECH_S)
            except Rejected as unfit:
                if unfit.drop.reason in _NO_SPEECH:
                    raise failed("The synthesizer returned no speech.") from None
                raise self._error(
                    f"did not answer with usable audio. {unfit.drop.detail} It began {self._quote(reply)}."
                ) from None
        return Waveform(speech.samples, self.sample_rate or speech.rate)

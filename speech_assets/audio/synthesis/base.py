"""What every synthesizer does."""

from __future__ import annotations

import re
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import xxhash
from pydantic import model_validator

from speech_assets.sample import Drop, Rejected
from speech_assets.settings import Settings

if TYPE_CHECKING:
    from speech_assets.audio.waveform import Waveform

MAX_CHARACTERS = 2000
"""About two minutes of speech. A synthesizer's memory grows with the square of a sentence's length."""

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def failed(detail: str) -> Rejected:
    """The drop for a text that a working synthesizer will not speak."""
    return Rejected(Drop("synthesis_failed", detail))


class Engine(Settings):
    """A synthesizer's settings, and the way to make it speak."""

    markup: ClassVar[str] = ""
    """Characters that the engine would take for commands. They become spaces, so a caption stays text."""

    @property
    @abstractmethod
    def voice_names(self) -> tuple[str, ...]:
        """What the lineage calls each voice. A name is never a path."""

    @abstractmethod
    def identity(self, voice: str) -> dict[str, Any]:
        """Everything but the text that decides the speech, and no location. It is the cache key."""

    @abstractmethod
    def prepare(self) -> None:
        """Fetches and checks what `speak` needs. It calls no server, so stored speech needs none."""

    @abstractmethod
    def _synthesize(self, text: str, voice: str) -> Waveform:
        """What the engine makes of a clean text. It may be empty."""

    @model_validator(mode="after")
    def _voices_differ(self) -> Self:
        names = self.voice_names
        if len(set(names)) < len(names):
            raise ValueError(f"two voices are called {max(names, key=names.count)!r}")
        return self

    def voice_for(self, sample_id: str, text: str) -> str:
        """The voice whose hash with this sample is highest.

        The list's order does not matter, and a new voice takes its share from the others without moving
        any sample between them.
        """

        def rank(name: str) -> int:
            return xxhash.xxh3_64_intdigest(f"{name}\0{sample_id}\0{text}".encode(errors="replace"))

        return max(self.voice_names, key=rank)

    def speak(self, text: str, voice: str) -> Waveform:
        """Mono speech. Raises `Rejected` for a fault of the text. Threads may call it at once."""
        if len(text) > MAX_CHARACTERS:
            detail = f"The text has {len(text):,} characters; a synthesizer gets {MAX_CHARACTERS:,} at most."
            raise Rejected(Drop("too_long", detail, value=len(text), limit=MAX_CHARACTERS))
        plain = _CONTROL.sub(" ", text).translate(dict.fromkeys(map(ord, self.markup), " "))
        if not any(character.isalnum() for character in plain):
            raise failed("The text has no letter or digit to speak.")
        speech = self._synthesize(" ".join(plain.split()), voice)
        if not speech.samples.any():
            raise failed("The synthesizer returned no speech.")
        return speech

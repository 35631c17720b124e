"""The transcript check: Whisper listens to a clip, and one that says something else is dropped."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from speech_assets.audio import pretrained, whisper
from speech_assets.codecs.base import Weights
from speech_assets.codecs.weights import read_config
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Drop
from speech_assets.settings import Settings

if TYPE_CHECKING:
    from speech_assets.audio.waveform import Waveform

WHISPER_SMALL = "openai/whisper-small@973afd24965f72e36ca33b3055d56a652f456b4d"

_VERSION = 1
"""Goes up when the same clip would be heard otherwise."""
_TOKENS_A_SECOND = 40  # above any speech in any script; it ends Whisper's loops on noise early
_SHOWN_CHARACTERS = 300
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"


class TranscriptCheck(Settings):
    """Drops a clip whose speech differs too much from its transcript."""

    model: pretrained.ModelName = WHISPER_SMALL
    """A Whisper: a Hub id[@revision] or a folder."""
    max_wer: float = Field(0.5, ge=0, allow_inf_nan=False)
    """The highest word error rate that is kept."""
    language: str | None = None
    """The speech's language code, such as `en`. Without it, Whisper detects each clip's."""

    @field_validator("language")
    @classmethod
    def _without_region(cls, language: str | None) -> str | None:
        return re.split("[-_]", language.strip().lower())[0] if language else None

    def public(self) -> dict[str, Any]:
        return {**super().public(), "model": pretrained.shown(self.model)}

    def identity(self) -> dict[str, Any]:
        """What decides what is heard, and so not `max_wer`. It is the cache key."""
        model = pretrained.version_of(self._weights())
        return {"version": _VERSION, "model": model, "language": self.language}

    def prepare(self) -> None:
        """Fetches the model and checks that it knows the language, without loading it."""
        config = read_config(str(whisper.folder_of(self._weights()) / "generation_config.json"))
        known = sorted(token.strip("<|>") for token in config.get("lang_to_id", ["en"]))
        if self.language is not None and self.language not in known:
            raise SpeechAssetsError(
                f"language: {self.model} does not know {self.language!r}. Choose from {', '.join(known)}."
            )

    def hear(self, waveform: Waveform, device: str) -> str:
        """What Whisper hears in a clip of any length."""
        from speech_assets.audio.resample import resample

        model = whisper.load(self._weights(), device)
        prompt: dict[str, Any] = {}
        if model.multilingual:
            prompt = {"language": self.language, "task": "transcribe"}
        clip = resample(waveform, whisper.SAMPLE_RATE)
        duration_s = len(clip) / whisper.SAMPLE_RATE
        if duration_s > whisper.WINDOW_S:
            return model.write_long(clip, **prompt)
        return model.write(model.encode(clip), round(_TOKENS_A_SECOND * (duration_s + 1)), **prompt)

    def verdict(self, text: str, heard: str) -> Drop | None:
        """The drop for a clip in which `heard` was heard, if its transcript is too far from that."""
        rate = word_error_rate(text, heard, self.language)
        if rate <= self.max_wer:
            return None
        shown = heard if len(heard) <= _SHOWN_CHARACTERS else f"{heard[:_SHOWN_CHARACTERS]}…"
        return Drop(
            "transcript_mismatch",
            f'Whisper heard "{shown}": a word error rate of {rate:.2f}, and the limit is {self.max_wer:g}.',
            value=rate,
            limit=self.max_wer,
            setting="max_wer",
        )

    def _weights(self) -> Weights:
        return whisper.locate(self.model, "model")


def word_error_rate(text: str, heard: str, language: str | None = None) -> float:
    """Substituted, missing and added words, over the transcript's words.

    Case and punctuation do not count, and in scripts without spaces each character is a word. English is
    also compared with numbers, titles and contractions spelt one way, and the lower rate stands.
    """
    rate = _error_rate(_words(text), _words(heard))
    if rate > 0 and language in (None, "en") and _is_latin(text):
        try:
            text, heard = (_english_normalizer()(said.replace("’", "'")) for said in (text, heard))
        except ValueError:  # a number too long to be one
            return rate
        if expected := _words(text):
            return min(rate, _error_rate(expected, _words(heard)))
    return rate


def _words(text: str) -> list[str]:
    import regex

    folded = regex.sub(r"['’\p{Cf}]", "", unicodedata.normalize("NFKC", text).casefold())
    spaced = regex.sub(rf"[{_UNSPACED}]\p{{M}}*", r" \g<0> ", regex.sub(r"[^\p{L}\p{M}\p{N}]", " ", folded))
    return spaced.split()


def _error_rate(expected: list[str], heard: list[str]) -> float:
    import jiwer

    if not expected:
        return float(len(heard))
    return float(jiwer.wer(" ".join(expected), " ".join(heard)))


def _is_latin(text: str) -> bool:
    return all(
        character.isascii() for character in unicodedata.normalize("NFKD", text) if character.isalpha()
    )


@functools.cache
def _english_normalizer() -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer({})

"""Speech from text: an embedded voice, or a server."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from speech_assets.audio.synthesis.cosyvoice import CosyVoice
from speech_assets.audio.synthesis.openai import OpenAISpeech
from speech_assets.audio.synthesis.piper import Piper

__all__ = ["CosyVoice", "OpenAISpeech", "Piper", "Synthesizer"]


def _default_engine(value: Any) -> Any:
    return {"engine": "piper", **value} if isinstance(value, dict) else value


Synthesizer = Annotated[
    Piper | CosyVoice | OpenAISpeech, Field(discriminator="engine"), BeforeValidator(_default_engine)
]

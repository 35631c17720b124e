"""Piper: small voices that run in the build's own workers."""

from __future__ import annotations

import functools
import importlib.util
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from speech_assets.audio import pretrained
from speech_assets.audio.synthesis.base import Engine
from speech_assets.codecs.weights import read_config
from speech_assets.errors import SpeechAssetsError
from speech_assets.settings import PRIVATE, recipe_folder, resolve

if TYPE_CHECKING:
    from speech_assets.audio.waveform import Waveform

HUB_VOICES = "rhasspy/piper-voices"

_VERSION = 1
"""Goes up when the same voice would say the same text otherwise."""
_HUB_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")


def _hub_name_or_file(voice: str, info: ValidationInfo) -> str:
    if voice.lower().endswith(".onnx") and "://" not in voice:
        return resolve(voice, recipe_folder(info))
    if not _HUB_NAME.fullmatch(voice):
        raise ValueError(
            "must be a voice's name, such as en_US-ljspeech-medium, or the path of an .onnx file"
        )
    return voice


class Piper(Engine):
    """Piper, with its noise turned off so that a text always gives the same speech."""

    markup: ClassVar[str] = "[]"  # [[…]] is read as phonemes

    engine: Literal["piper"] = "piper"
    voices: tuple[Annotated[str, AfterValidator(_hub_name_or_file)], ...] = Field(
        ("en_US-ljspeech-medium", "en_US-john-medium"), min_length=1
    )
    """Names in rhasspy/piper-voices, or `.onnx` files, each with its `.onnx.json` beside it."""
    speed: float = Field(1.0, ge=0.25, le=4)
    """Relative to the voice's own pace."""
    concurrency: Annotated[None, PRIVATE] = None
    """Piper runs in the build's workers, so it has none of its own."""

    @property
    def voice_names(self) -> tuple[str, ...]:
        return tuple(Path(voice).stem for voice in self.voices)

    def public(self) -> dict[str, Any]:
        return {**super().public(), "voices": list(self.voice_names)}

    def identity(self, voice: str) -> dict[str, Any]:
        model = pretrained.digest(*self._files(voice))
        return {"engine": self.engine, "version": _VERSION, "model": model, "speed": self.speed}

    def prepare(self) -> None:
        if importlib.util.find_spec("piper") is None:
            raise SpeechAssetsError(
                "Piper is not installed. Run `pip install 'speech-assets[piper]'`, or choose another engine."
            )
        for voice in self.voice_names:
            self._files(voice)

    def _synthesize(self, text: str, voice: str) -> Waveform:
        import numpy as np
        from piper import SynthesisConfig

        from speech_assets.audio.waveform import Waveform

        files = self._files(voice)
        loaded = _load(*files, pretrained.stamps(*files))
        options = SynthesisConfig(
            length_scale=loaded.config.length_scale / self.speed, noise_scale=0.0, noise_w_scale=0.0
        )
        sentences = [chunk.audio_float_array for chunk in loaded.synthesize(text, options)]
        return Waveform(np.concatenate([np.empty(0, np.float32), *sentences]), loaded.config.sample_rate)

    def _files(self, voice: str) -> tuple[str, ...]:
        """The voice's model and its configuration."""
        choice = self.voices[self.voice_names.index(voice)]
        if match := _HUB_NAME.fullmatch(choice):
            locale, language, speaker, quality = match.groups()
            model = f"{language}/{locale}/{speaker}/{quality}/{choice}.onnx"
            return pretrained.locate(HUB_VOICES, [(model, f"{model}.json")], "voices").files
        files = (choice, f"{choice}.json")
        for file in files:
            if not Path(file).is_file():
                raise SpeechAssetsError(
                    f"voices: the Piper voice {voice} needs {file}, which does not exist."
                )
        return files


@functools.cache
def _load(model: str, config: str, stamped: object) -> Any:
    import onnxruntime
    from piper import PiperConfig, PiperVoice

    # `PiperVoice.load` takes every core, and then the last bits depend on how many there are.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    settings = read_config(config)
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return PiperVoice(session=session, config=PiperConfig.from_dict(settings))
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise SpeechAssetsError(
            f"{model} and its .json cannot be loaded as a Piper voice: {error!r}"
        ) from error

"""A Whisper model, for the transcript check and the scorer. torch is imported when one is loaded."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speech_assets.audio import pretrained
from speech_assets.codecs.base import Weights
from speech_assets.errors import SpeechAssetsError

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

SAMPLE_RATE = 16_000
WINDOW_S = 30
MAX_TOKENS = 440
"""The decoder has 448 positions, and its prompt takes a few."""

_LAYOUTS = [
    (*vocabulary, "config.json", "generation_config.json", "tokenizer_config.json", "model.safetensors")
    for vocabulary in (("tokenizer.json",), ("vocab.json", "merges.txt", "added_tokens.json"))
]


def locate(name: str, setting: str) -> Weights:
    """A Whisper in the layout of transformers. Its first file is the vocabulary."""
    return pretrained.locate(name, _LAYOUTS, setting)


def folder_of(weights: Weights) -> Path:
    return Path(weights.files[0]).parent


def load(weights: Weights, device: str) -> Whisper:
    """The model, loaded once a process."""
    return _load(folder_of(weights), device, pretrained.stamps(*weights.files))


@functools.lru_cache(maxsize=2)  # the transcript check's and the scorer's
def _load(folder: Path, device: str, stamped: object) -> Whisper:
    return Whisper(folder, device)


class Whisper:
    """Float32 and greedy, one clip at a time, so that a clip's result depends on nothing else."""

    def __init__(self, folder: Path, device: str) -> None:
        import torch
        from safetensors import SafetensorError
        from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizer

        try:
            with _quiet():
                model, report = WhisperForConditionalGeneration.from_pretrained(
                    folder,
                    dtype=torch.float32,
                    use_safetensors=True,
                    local_files_only=True,
                    ignore_mismatched_sizes=True,  # reported below
                    output_loading_info=True,
                )
                self._tokenizer = WhisperTokenizer.from_pretrained(folder, local_files_only=True)
        except (OSError, ValueError, SafetensorError) as error:
            cause = str(error).partition("\n")[0]
            raise SpeechAssetsError(f"The Whisper model in {folder} cannot be loaded: {cause}") from error
        if unfit := sorted([*report["missing_keys"], *(key[0] for key in report["mismatched_keys"])]):
            raise SpeechAssetsError(
                f"The weights in {folder} are not the Whisper that its config.json describes: "
                f"{unfit[0]} is missing or has another shape."
            )
        self._model = model.to(device).eval().requires_grad_(False)
        self._features = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        self._device = device
        self.multilingual: bool = getattr(model.generation_config, "is_multilingual", False)

    def encode(self, clip: np.ndarray) -> Tensor:
        """The encoder's (1500, width) states for a 16 kHz clip, padded or cut to 30 s."""
        features = self._features(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        return self._model.get_encoder()(features.to(self._device)).last_hidden_state[0]

    def write(self, states: Tensor, max_tokens: int = MAX_TOKENS, **prompt: Any) -> str:
        """The decoder's text for what `encode` gave. `prompt` may give a `language` and a `task`."""
        from transformers.modeling_outputs import BaseModelOutput

        return self._generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=states[None]),
            max_new_tokens=min(max_tokens, MAX_TOKENS),
            return_timestamps=False,
            force_unique_generate_call=True,
            **prompt,
        )

    def write_long(self, clip: np.ndarray, **prompt: Any) -> str:
        """The text of a clip over 30 s. Each window starts where the last one's final phrase ended."""
        inputs = self._features(
            clip,
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            truncation=False,
            padding="longest",
            return_attention_mask=True,
        )
        return self._generate(**inputs.to(self._device), return_timestamps=True, **prompt)

    def _generate(self, **arguments: Any) -> str:
        with _quiet():
            tokens = self._model.generate(num_beams=1, temperature=0.0, **arguments)
            return self._tokenizer.decode(tokens[0], skip_special_tokens=True).strip()


@contextmanager
def _quiet() -> Iterator[None]:
    """Keeps progress bars, and notices about Whisper's own configuration files, out of a build's output."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()

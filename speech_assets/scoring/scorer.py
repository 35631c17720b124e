"""Empathic-Insight-Voice-Plus: 59 scores and a caption for each clip."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speech_assets.audio import pretrained, whisper
from speech_assets.codecs.base import Weights
from speech_assets.errors import SpeechAssetsError
from speech_assets.scoring.names import QUALITIES, SCORES
from speech_assets.settings import Settings

if TYPE_CHECKING:
    import numpy as np

SAMPLE_RATE = whisper.SAMPLE_RATE
CLIPS_PER_CALL = 128
"""How many clips `score` should get. It reads all 16 GB of heads for this many, and holds 4.6 MB for each."""

_VERSION = 1
"""Goes up when the same clip would get other scores."""

Scored = tuple[dict[str, float], str]


def head_file(score: str) -> str:
    return f"model_{score}_best.pth"


class Scorer(Settings):
    """Scores emotions, vocal attributes and audio quality, and writes a caption."""

    heads: pretrained.ModelName = "laion/Empathic-Insight-Voice-Plus"
    """A Hub id[@revision] or a folder, with a `model_{score}_best.pth` for each score."""
    whisper: pretrained.ModelName = "laion/BUD-E-Whisper"
    """The Whisper that the heads were trained on: a Hub id[@revision] or a folder."""
    captions: bool = True
    """Without captions, which are then empty, Whisper's decoder does not run."""

    def public(self) -> dict[str, Any]:
        models = {"heads": pretrained.shown(self.heads), "whisper": pretrained.shown(self.whisper)}
        return {**super().public(), **models}

    def identity(self) -> dict[str, Any]:
        """What decides the scores and captions. It is the cache key."""
        return {
            "version": _VERSION,
            "whisper": pretrained.version_of(self._whisper()),
            "heads": pretrained.version_of(self._heads()),
            "captions": self.captions,
        }

    def prepare(self) -> None:
        """Fetches the models, without loading them."""
        self._whisper()
        self._heads()

    def score(self, clips: Sequence[np.ndarray], device: str) -> list[Scored]:
        """The scores and the caption of each 16 kHz clip's first 30 s, whatever its neighbours."""
        return [
            scored
            for start in range(0, len(clips), CLIPS_PER_CALL)
            for scored in self._score(clips[start : start + CLIPS_PER_CALL], device)
        ]

    def _score(self, clips: Sequence[np.ndarray], device: str) -> list[Scored]:
        from speech_assets.scoring.heads import Inputs, pooled, run_head

        model, files = whisper.load(self._whisper(), device), self._heads().files
        whole, summaries, captions = Inputs(), Inputs(), []
        for clip in clips:
            states = model.encode(clip)
            whole.append(states.flatten())
            summaries.append(pooled(states))
            captions.append(model.write(states) if self.captions else "")
        columns = {
            name: run_head(file, summaries if name in QUALITIES else whole)
            for name, file in zip(SCORES, files, strict=True)
        }
        return [
            ({name: column[row] for name, column in columns.items()}, caption)
            for row, caption in enumerate(captions)
        ]

    def _whisper(self) -> Weights:
        return whisper.locate(self.whisper, "whisper")

    def _heads(self) -> Weights:
        if Path(self.heads).is_dir():
            absent = [name for name in map(head_file, SCORES) if not Path(self.heads, name).is_file()]
            if absent:
                raise SpeechAssetsError(
                    f"heads: {self.heads} lacks {len(absent)} of the 59 heads, such as {absent[0]}."
                )
        return pretrained.locate(self.heads, [[head_file(name) for name in SCORES]], "heads")

"""Which buckets a sample falls in. An axis is the emotions or one attribute, and gives it one at most."""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from speech_assets.scoring.names import FOLDERS, SCORES
from speech_assets.settings import Settings

EMOTION = "emotion"
DURATION, TALKING_SPEED = "Duration", "Talking_Speed"
MEASURES = (*SCORES, DURATION, TALKING_SPEED)
"""What an attribute can be."""
NONE = -1
CARD_RANGES = {
    "Age": (0, 6),
    "Arousal": (0, 4),
    "Confident_vs._Hesitant": (0, 4),
    DURATION: (1, 30),
    "Gender": (-2, 2),
    "High-Pitched_vs._Low-Pitched": (0, 4),
    "Monotone_vs._Expressive": (0, 4),
    "Serious_vs._Humorous": (0, 4),
    "Soft_vs._Harsh": (-2, 2),
    "Submissive_vs._Dominant": (-3, 3),
    TALKING_SPEED: (5, 25),
    "Valence": (-3, 3),
    "Warm_vs._Cold": (-2, 2),
}


class Range(Settings):
    """An attribute's range, cut into equal steps. `[0, 6]` is short for `{min: 0, max: 6}`."""

    min: float = Field(allow_inf_nan=False)
    max: float = Field(allow_inf_nan=False)
    buckets: int = Field(7, ge=1, le=100)

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, value: Any) -> Any:
        return (
            {"min": value[0], "max": value[1]}
            if isinstance(value, list | tuple) and len(value) == 2
            else value
        )

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.min >= self.max:
            raise ValueError("a range's `min` must be below its `max`")
        return self

    def edges(self) -> list[float]:
        """The float nearest each exact edge, so that 0.3 is on an edge of ten steps from 0 to 1."""
        low, high = Fraction(str(self.min)), Fraction(str(self.max))
        return [float(low + (high - low) * step / self.buckets) for step in range(self.buckets + 1)]


class Bucket(NamedTuple):
    axis: str
    name: str
    """The emotion's score, or the attribute's step."""
    folder: str


class Routes(NamedTuple):
    """Both have a row a sample and a column an axis."""

    values: np.ndarray
    """The top emotion's score, then each attribute's value. NaN where there is none."""
    buckets: np.ndarray
    """Positions in `Routing.buckets`, or `NONE`."""
    top: np.ndarray
    """The bucket of each sample's top emotion, whether or not it reaches the threshold."""


class Routing:
    def __init__(self, emotions: Sequence[str], threshold: float, attributes: dict[str, Range]) -> None:
        self.emotions, self.threshold = sorted(set(emotions)), threshold
        self.edges = {name: attributes[name].edges() for name in sorted(attributes)}
        self.axes = [EMOTION, *self.edges]
        self.buckets = [
            Bucket(EMOTION, name, f"emotions/{FOLDERS.get(name, name)}") for name in self.emotions
        ]
        self._felt = [MEASURES.index(name) for name in self.emotions]
        self._measured = [MEASURES.index(name) for name in self.edges]
        self._inner_edges = [np.array(edges[1:-1]) for edges in self.edges.values()]
        self.first: dict[str, int] = {}
        """The position of each attribute's lowest bucket."""
        for name, edges in self.edges.items():
            self.first[name] = len(self.buckets)
            shown = [f"{edge:z.1f}" for edge in edges]
            self.buckets += [
                Bucket(name, str(step), f"attributes/{FOLDERS.get(name, name)}/bucket_{step}_{low}_to_{high}")
                for step, (low, high) in enumerate(itertools.pairwise(shown))
            ]
        self.numbers = {bucket.folder: number for number, bucket in enumerate(self.buckets)}

    def route(self, scores: np.ndarray, seconds: np.ndarray, characters: np.ndarray) -> Routes:
        """`scores` is (samples, 59). A value that is not finite counts as absent."""
        with np.errstate(all="ignore"):
            measures = np.column_stack([scores, seconds, characters / seconds])
        measures[~np.isfinite(measures)] = np.nan
        values = np.full((len(measures), len(self.axes)), np.nan)
        buckets = np.full(values.shape, NONE, np.int16)
        top = np.full(len(measures), NONE, np.int16)
        if self.emotions:
            felt = measures[:, self._felt]
            values[:, 0] = np.fmax.reduce(felt, axis=1)
            top[:] = np.where(np.isnan(values[:, 0]), NONE, (felt == values[:, :1]).argmax(axis=1))
            buckets[:, 0] = np.where(values[:, 0] >= self.threshold, top, NONE)
        values[:, 1:] = measures[:, self._measured]
        for axis, edges in enumerate(self._inner_edges, 1):
            buckets[:, axis] = edges.searchsorted(values[:, axis], side="right")
        buckets[:, 1:] += np.fromiter(self.first.values(), np.int16)
        buckets[np.isnan(values)] = NONE
        return Routes(values, buckets, top)

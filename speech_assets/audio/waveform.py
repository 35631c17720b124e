"""Decoded audio."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Waveform:
    samples: np.ndarray
    """Mono float32, with full scale at 1."""
    rate: int

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.rate

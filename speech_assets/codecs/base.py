"""What a codec is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Precision = Literal["float32", "bfloat16"]
LARGEST_CODEBOOK = 2**15
"""Codes are stored as int16."""


@dataclass(frozen=True)
class CodecConfig:
    """A recipe's choice of codec."""

    name: str
    weights: str = "published"
    """`published`, `untrained`, a Hub id[@revision], or the absolute path of a folder or checkpoint."""
    model: str | None = None
    """Which of the family's models `published` and `untrained` mean, such as `16khz`. None is the default."""
    codebooks: int | None = None
    """How many codebooks to keep. None keeps all."""
    precision: Precision = "float32"


@dataclass(frozen=True)
class Weights:
    """Weights on this machine."""

    files: tuple[str, ...]
    """Every file that decides the codes, in a fixed order. Their digest is part of the cache key."""
    origin: str
    """For the card: `id@revision`, `untrained`, or `local checkpoint`. Never a path."""

    @property
    def untrained(self) -> bool:
        return self.origin == "untrained"


@dataclass(frozen=True)
class CodecSpec:
    """The shape of a codec's output."""

    sample_rate: int
    hop: int
    """Samples a frame."""
    codebook_sizes: tuple[int, ...] = ()
    """One entry a kept codebook; empty for a codec of latents."""
    latent_dim: int = 0


class Codec(ABC):
    """A loaded model."""

    spec: CodecSpec

    @abstractmethod
    def encode(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Mono float32 clips at `spec.sample_rate` to int16 (codebooks, frames) or float32 (frames, dim).

        On one CPU thread, a clip's result does not depend on the others in the call.
        """

    @abstractmethod
    def decode(self, encoding: np.ndarray) -> np.ndarray:
        """What `encode` gave, or its first codebooks, back to mono float32."""


class CodecFamily(ABC):
    """Finds, describes and loads one codec's models. Its module imports torch only inside methods."""

    title: str
    version: int = 1
    """Part of the cache key. It goes up when the same input would give other bytes."""
    batch_s: float = 0.0
    """Seconds of audio that `encode` wants in one call on the CPU, if it gains from company."""

    @abstractmethod
    def locate(self, config: CodecConfig) -> Weights:
        """Finds the weights, downloading them if need be, without torch. Cached ones need no network."""

    @abstractmethod
    def describe(self, config: CodecConfig, weights: Weights) -> CodecSpec:
        """The spec, without building the model. Callers remember the answer."""

    @abstractmethod
    def load(self, config: CodecConfig, weights: Weights, device: str) -> Codec:
        """The model on `cpu`, `cuda:N` or `mps`. It is strict about every key and shape."""

    def frames(self, spec: CodecSpec, n_samples: int) -> int:
        """How many frames `encode` gives for a clip of this length at the codec's rate."""
        return -(-n_samples // spec.hop)

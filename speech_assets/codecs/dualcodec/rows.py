"""Layers over clips laid end to end as the rows of one (rows, width) matrix.

On the CPU, row-wise layers work on tiles whose intermediate values stay in the cache, and a row's bytes
depend on nothing around it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from speech_assets.codecs.base import Precision
from speech_assets.codecs.checkpoint import Parameters
from speech_assets.codecs.engine.batches import exact_float32
from speech_assets.codecs.linear import Linear

TILE_ROWS = 384
_WHOLE_VECTORS = (
    16  # rows in which torch's activations have no scalar remainder, which they round differently
)


def by_tiles(function: Callable[..., Tensor], *matrices: Tensor) -> Tensor:
    """Applies a row-wise function, which may overwrite its arguments."""
    n_rows = len(matrices[0])
    if not matrices[0].is_cpu:
        return function(*matrices)
    results = []
    for first in range(0, n_rows, TILE_ROWS):
        tiles = [matrix[first : first + TILE_ROWS] for matrix in matrices]
        if missing := -len(tiles[0]) % _WHOLE_VECTORS:
            tiles = [functional.pad(tile, (0, 0, 0, missing)) for tile in tiles]
        results.append(function(*tiles))
    return torch.cat(results)[:n_rows]


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    bias: Tensor
    epsilon: float

    def __call__(self, rows: Tensor) -> Tensor:
        return functional.layer_norm(rows, self.weight.shape, self.weight, self.bias, self.epsilon)


@dataclass(frozen=True)
class FeedForward:
    widen: Linear
    activation: Callable[[Tensor], Tensor]
    narrow: Linear

    def add_to(self, total: Tensor, rows: Tensor) -> Tensor:
        return self.narrow.add_to(total, self.activation(self.widen(rows)))


@dataclass(frozen=True)
class CausalDepthwise:
    """One filter a channel, over a row and those before it in its clip."""

    weight: Tensor
    """(channels, 1, 1, taps)"""
    bias: Tensor | None

    def __call__(self, rows: Tensor, lengths: Sequence[int]) -> Tensor:
        channels, _, _, taps = self.weight.shape
        results = []
        for clip in rows.split(list(lengths)):
            image = functional.pad(clip, (0, 0, taps - 1, 0))[None, None].permute(0, 3, 1, 2)
            with exact_float32():
                results.append(functional.conv2d(image, self.weight, self.bias, groups=channels)[0, :, 0].T)
        return torch.cat(results).contiguous()


@dataclass(frozen=True)
class Layers:
    """Builds these layers from named parameters, for one device."""

    parameters: Parameters
    device: str
    precision: Precision
    epsilon: float

    def matrix(self, name: str, n_in: int, n_out: int, *, taps: tuple[int, ...] = ()) -> Tensor:
        shape = (n_out, n_in, *taps)
        return self.parameters.tensor(f"{name}.weight", shape, std=n_in**-0.5).view(n_out, n_in)

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Linear:
        return Linear(weight, bias, self.device, self.precision)

    def dense(self, name: str, n_in: int, n_out: int) -> Linear:
        return self.linear(self.matrix(name, n_in, n_out), self.parameters.bias(name, n_out))

    def norm(self, name: str, width: int) -> Norm:
        weight = self.parameters.tensor(f"{name}.weight", (width,), mean=1.0, std=0.1)
        return Norm(weight.to(self.device), self.parameters.bias(name, width).to(self.device), self.epsilon)

    def feed_forward(
        self, names: Sequence[str], width: int, hidden: int, activation: Callable, gain: float = 1.0
    ) -> FeedForward:
        first, second = names
        weight, bias = self.matrix(second, hidden, width), self.parameters.bias(second, width)
        return FeedForward(
            self.dense(first, width, hidden), activation, self.linear(gain * weight, gain * bias)
        )

    def depthwise(self, name: str, width: int, taps: int, *, bias: bool) -> CausalDepthwise:
        weight = self.parameters.tensor(f"{name}.weight", (width, 1, taps), std=taps**-0.5)[:, :, None]
        return CausalDepthwise(
            weight.to(self.device), self.parameters.bias(name, width).to(self.device) if bias else None
        )

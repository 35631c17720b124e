"""Descriptions of layers: weights and geometry, with nothing about how they are run."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution over time."""

    weight: Tensor
    """(out, in, taps)"""
    bias: Tensor
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] = (0, 0)
    """Steps added before and after the input."""
    pad_mode: Literal["zeros", "reflect"] = "zeros"
    """An input too short to reflect is first lengthened with zeros, as in EnCodec."""
    round_up: bool = False
    """Pad further on the right, until the last window is full."""

    @property
    def span(self) -> int:
        """Input steps under one window."""
        return (self.weight.shape[2] - 1) * self.dilation + 1

    def right_padding(self, n_steps: int) -> int:
        left, right = self.padding
        return right + ((self.span - n_steps - left - right) % self.stride if self.round_up else 0)

    def output_steps(self, n_steps: int) -> int:
        padded = self.padding[0] + n_steps + self.right_padding(n_steps)
        return max(0, (padded - self.span) // self.stride + 1)

    def then(self, weight: Tensor, bias: Tensor) -> "Conv":
        """One convolution equal to this one followed by a linear map with an (out, in) weight."""
        weight = weight.double()
        return replace(
            self,
            weight=torch.tensordot(weight, self.weight.double(), dims=1).float(),
            bias=(weight @ self.bias.double() + bias).float(),
        )


@dataclass(frozen=True, eq=False)
class Upsample:
    """A transposed convolution."""

    weight: Tensor
    """(in, out, taps)"""
    bias: Tensor
    stride: int
    trim: tuple[int, int] = (0, 0)
    """Steps cut from the start and the end of the output."""

    def output_steps(self, n_steps: int) -> int:
        return max(0, (n_steps - 1) * self.stride + self.weight.shape[2] - sum(self.trim))


@dataclass(frozen=True, eq=False)
class Snake:
    """x + sin²(αx) / α, with one α a channel."""

    alpha: Tensor
    """(channels,)"""

    @cached_property
    def gain(self) -> Tensor:
        """1 / α, kept finite as the makers keep it."""
        return (self.alpha + 1e-9).reciprocal()


@dataclass(frozen=True)
class Elu:
    """x where it is positive, and exp(x) - 1 elsewhere."""


@dataclass(frozen=True)
class Tanh:
    """The hyperbolic tangent."""


@dataclass(frozen=True, eq=False)
class Residual:
    """branch(x) + shortcut(x). The branch keeps the length."""

    branch: tuple["Layer", ...]
    shortcut: Conv | None = None
    """A one-tap convolution, or None for x itself."""


Layer = Conv | Upsample | Snake | Elu | Tanh | Residual
AnyLayer = TypeVar("AnyLayer", bound=Layer)
Weighted = TypeVar("Weighted", bound=Conv | Upsample)


def output_steps(layers: Sequence[Layer], n_steps: int) -> int:
    """The length of the output for an input of this length. Nothing at any layer is nothing at the end."""
    for layer in layers:
        if n_steps and isinstance(layer, Conv | Upsample):
            n_steps = layer.output_steps(n_steps)
    return n_steps


def shape_only(layer: Weighted) -> Weighted:
    """The layer's geometry, without keeping its weights in memory."""
    return replace(layer, weight=torch.zeros(()).expand(layer.weight.shape))


def moved(layer: AnyLayer, device: str, dtype: torch.dtype) -> AnyLayer:
    """The layer with its weights on a device."""

    def move(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(device, dtype)
        if isinstance(value, tuple):
            return tuple(map(move, value))
        return moved(value, device, dtype) if isinstance(value, Layer) else value

    return replace(layer, **{field.name: move(getattr(layer, field.name)) for field in fields(layer)})

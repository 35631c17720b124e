"""One convolution with the activations around it, as calls of the tuned path's kernels on a tile."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech_assets.codecs.base import Precision
from speech_assets.codecs.engine import kernels, toom_cook
from speech_assets.codecs.engine.activations import activation
from speech_assets.codecs.engine.kernels import Call, Matrix
from speech_assets.codecs.engine.layers import Conv, Elu, Snake

TILE_VALUES = 2**16
"""Values in a narrow layer's tile: enough to repay the calls, few enough for the second-level cache."""
TILE_ROWS = 54
"""The fewest rows in a product that repay fetching a wide layer's weights from memory."""


class Scratch:
    """Memory for what lives only while one tile is computed. Stages share it, so it stays in the cache."""

    def __init__(self) -> None:
        self._memory: dict[str, np.ndarray] = {}

    def take(self, name: str, shape: tuple[int, ...], dtype: np.dtype | type = np.float32) -> np.ndarray:
        if name not in self._memory or self._memory[name].size < math.prod(shape):
            self._memory[name] = kernels.aligned(math.prod(shape))
        return np.ndarray(shape, dtype, self._memory[name])


def can_run(conv: Conv) -> bool:
    return conv.span >= conv.stride and 1 in (conv.stride, conv.dilation)


class Convolution:
    """Unpadded, over (steps, `width_in`), in whole blocks of outputs.

    A stride becomes more channels and fewer taps, by laying so many steps side by side. Steps that lie
    `dilation` apart form a phase, and each phase is an undilated convolution.
    """

    def __init__(
        self,
        before: Snake | Elu | None,
        conv: Conv,
        after: Snake | Elu | None,
        width_in: int,
        precision: Precision,
    ) -> None:
        n_out, n_in, taps = conv.weight.shape
        self._phases, self._width = conv.dilation, conv.stride * width_in
        self._in_place = width_in != kernels.padded_width(width_in)  # raw audio, which is read where it lies
        self._precision: Precision = "float32" if self._in_place else precision
        self.width_out = kernels.padded_width(n_out)
        self._before = activation(before, width_in).repeated(conv.stride)
        self._after = activation(after, self.width_out) if after else None

        weight = conv.weight
        if n_in < width_in or taps % conv.stride:
            weight = functional.pad(weight, (0, -taps % conv.stride, 0, width_in - n_in))
        by_tap = weight.permute(2, 1, 0).reshape(-1, self._width, n_out)
        taps = len(by_tap)
        points = None if self._in_place else toom_cook.cheapest_points(n_out, self._width, taps, precision)
        self._transforms = toom_cook.transforms(points, taps) if points else None
        if self._transforms:
            matrices = torch.tensordot(torch.from_numpy(self._transforms.to_taps), by_tap, dims=1)
        else:
            matrices = by_tap.reshape(1, -1, n_out)
        bias = torch.zeros(len(matrices), n_out)
        bias[0] = conv.bias  # the product at the point 1 reaches every output unscaled
        self._product = kernels.Product(matrices, bias, self._precision)
        self._n_products, self._depth = matrices.shape[:2]

        self._outputs = points.outputs(taps) if points else 1
        self._inputs = self._outputs + taps - 1
        self.overlap = (taps - 1) * conv.stride * conv.dilation
        """Input steps that are needed beyond `stride` for each output."""
        self.block = self._outputs * conv.dilation
        """A tile's outputs are a multiple of this."""
        rows = max(TILE_VALUES // (self._outputs * max(self._width, self.width_out)), TILE_ROWS)
        self.tile = self._outputs * round_up(rows, math.lcm(kernels.ROWS, conv.dilation))
        """The most outputs in a tile."""

    def calls(
        self, window: np.ndarray, result: np.ndarray, scratch: Scratch, rounded_to: Precision = "float32"
    ) -> list[Call]:
        """What fills `result` from the start of `window`."""
        blocks, phases, width = len(result) // self.block, self._phases, self._width
        rows, step = blocks * phases, width * window.itemsize
        strides = (self.block * step, step, phases * step, window.itemsize)
        inputs = np.ndarray((blocks, phases, self._inputs, width), np.float32, window, strides=strides)
        inward: tuple[Matrix, ...]
        outward: tuple[Matrix, ...]
        inward, outward = (_identity(self._inputs),), (_identity(1),)
        if self._transforms:
            inward, outward = self._transforms.to_products, self._transforms.from_products

        calls = []
        if self._in_place:
            factors = inputs.reshape(1, rows, -1, copy=False)
        else:
            shape = (self._n_products, rows, self._depth)
            factors = scratch.take("factors", shape, kernels.operand_type(self._precision))
            target = _by_row(factors, phases, width)
            calls.append(
                kernels.transform(inputs, target, inward, before=self._before, precision=self._precision)
            )
        if not self._transforms and not self._after:
            return calls + self._product(factors, result[None])
        products = scratch.take("products", (self._n_products, rows, self.width_out))
        outputs = result.reshape(blocks, self._outputs, phases, -1).swapaxes(1, 2)
        source = _by_row(products, phases, self.width_out)
        return [
            *calls,
            *self._product(factors, products),
            kernels.transform(source, outputs, outward, after=self._after, precision=rounded_to),
        ]


def pointwise(conv: Conv, precision: Precision) -> kernels.Product:
    """A one-tap convolution."""
    n_in = conv.weight.shape[1]
    weight: Tensor = functional.pad(conv.weight[..., 0], (0, kernels.padded_width(n_in) - n_in))
    return kernels.Product(weight.T[None], conv.bias[None], precision)


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _by_row(matrices: np.ndarray, phases: int, width: int) -> np.ndarray:
    """(matrices, rows, depth) as (blocks, phases, steps, width), with steps across or within matrices."""
    return matrices.swapaxes(0, 1).reshape(matrices.shape[1] // phases, phases, -1, width, copy=False)


def _identity(size: int) -> Matrix:
    return tuple(map(tuple, np.eye(size).tolist()))

"""The tuned path's two kernels: a small fixed matrix along time, and a large product across channels.

Each function here checks its arrays and returns a `Call`, which does the work whenever it is called.
Arrays have a whole number of vectors of channels: see `padded_width`.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech_assets.codecs.base import Precision
from speech_assets.codecs.engine import jit
from speech_assets.codecs.engine.activations import Activation, Function, unchanged
from speech_assets.codecs.engine.jit import Array, Trace, Variable, Vector

Call = Callable[[], None]
Matrix = tuple[tuple[float, ...], ...]

ROWS = 6
"""Rows of a product that are summed at once, in registers."""
DEPTH = 512
"""The most terms that are summed at once, so that their weights stay in the cache from row to row."""
_CACHE_LINE = 64


def padded_width(channels: int) -> int:
    return channels + -channels % jit.processor().lanes


def operand_type(precision: Precision) -> np.dtype:
    """Without instructions for bfloat16, operands are rounded just the same and kept as float32."""
    native = precision == "bfloat16" and jit.processor().multiplies_bfloat16
    return jit.BFLOAT16 if native else np.dtype(np.float32)


def aligned(*shape: int) -> np.ndarray:
    """A float32 array, not initialized, in which no vector straddles two cache lines."""
    memory = np.empty(4 * math.prod(shape) + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, np.float32, memory, -memory.ctypes.data % _CACHE_LINE)


def transform(
    source: np.ndarray,
    target: np.ndarray,
    matrices: Sequence[Matrix] = (((1.0,),),),
    *,
    before: Activation | None = None,
    after: Activation | None = None,
    precision: Precision = "float32",
) -> Call:
    """Over (blocks, phases, steps, channels): matrices applied in turn along the steps.

    One activation may come before or after them. The result is rounded to `precision`.
    """
    blocks, phases, _, width = source.shape
    applied = before or after
    constants = applied.constants if applied else np.zeros((2, width), np.float32)
    _require(source, blocks, phases, len(matrices[0][0]), padded_width(width))
    _require(target, blocks, phases, len(matrices[-1]), width)
    _require(constants, 2, width)
    return jit.bind(
        _transform,
        source,
        target,
        constants,
        matrices=tuple(matrices),
        before=before.function if before else unchanged,
        after=after.function if after else unchanged,
        rounds=precision == "bfloat16",
    )


def _transform(
    trace: Trace,
    source: Array,
    target: Array,
    constants: Array,
    *,
    matrices: Sequence[Matrix],
    before: Function,
    after: Function,
    rounds: bool,
) -> None:
    for block in trace.range(source.shape[0]):
        for phase in trace.range(source.shape[1]):
            for channel in trace.range(source.shape[3], trace.lanes):
                own = constants[0, channel], constants[1, channel]
                steps = [before(source[block, phase, i, channel], own) for i in range(len(matrices[0][0]))]
                for matrix in matrices:
                    steps = [_combination(trace, row, steps) for row in matrix]
                for i, step in enumerate(steps):
                    result = after(step, own)
                    target[block, phase, i, channel] = result.nearest_bfloat16() if rounds else result


def _combination(trace: Trace, row: Sequence[float], steps: Sequence[Vector]) -> Vector:
    total = None
    for factor, step in zip(row, steps, strict=True):
        if factor:
            total = step * factor if total is None else step.times_plus(factor, total)
    return total or trace.constant(0)


class Product:
    """rows · weight + bias for several independent matrices, with the weights laid out as they are read."""

    def __init__(self, weight: Tensor, bias: Tensor, precision: Precision) -> None:
        """`weight` is (matrices, depth, out) and `bias` (matrices, out)."""
        target, (count, _, n_out) = jit.processor(), weight.shape
        self.width, self._type = padded_width(n_out), operand_type(precision)
        self._vectors = math.gcd(self.width // target.lanes, target.registers // 8)
        if self.width > n_out:
            weight, bias = (functional.pad(each, (0, self.width - n_out)) for each in (weight, bias))
        if precision == "bfloat16":
            weight = weight.bfloat16()
        if self._type == jit.BFLOAT16:  # the terms go in twos, each in the place of one float32
            weight = torch.stack([weight[:, 0::2], weight[:, 1::2]], dim=3).view(torch.float32)[..., 0]
        self._bias = bias.contiguous().numpy()
        self._slices = []
        for part in weight.split(DEPTH, dim=1):
            panels = part.unflatten(2, (-1, self._vectors * target.lanes)).transpose(1, 2)
            self._slices.append(aligned(*panels.shape))
            torch.from_numpy(self._slices[-1]).copy_(panels)
        self._shape = count, weight.shape[1]

    def __call__(self, rows: np.ndarray, result: np.ndarray, addend: np.ndarray | None = None) -> list[Call]:
        """From (matrices, rows, depth) to (matrices, rows, width). `addend` may be `result` itself."""
        (count, depth), n_rows = self._shape, rows.shape[1]
        rows = rows.view(np.float32)
        _require(rows, count, n_rows, depth)
        _require(result, count, n_rows, self.width)
        _require(result if addend is None else addend, *result.shape)
        calls = []
        for number, panels in enumerate(self._slices):
            bias = self._bias if number == 0 else np.zeros_like(self._bias)
            added = result if number else addend
            arrays = rows[..., number * DEPTH :], panels, bias, result, result if added is None else added
            settings = {
                "vectors": self._vectors,
                "adds": added is not None,
                "pairs": self._type == jit.BFLOAT16,
            }
            calls.append(jit.bind(_product, *arrays, **settings))
        return calls


def _product(
    trace: Trace,
    rows: Array,
    panels: Array,
    bias: Array,
    result: Array,
    addend: Array,
    *,
    vectors: int,
    adds: bool,
    pairs: bool,
) -> None:
    """`panels` is (matrices, panels, depth, columns), where the columns are so many vectors."""
    n_matrices, n_panels, depth, n_columns = panels.shape
    n_rows, offsets = rows.shape[1], range(0, vectors * trace.lanes, trace.lanes)
    multiply = Vector.pairs_times_plus if pairs else Vector.times_plus
    pace = n_columns * ROWS // n_rows + 1  # at which the next panel arrives just as this one is finished
    for matrix in trace.range(n_matrices):
        for panel in trace.range(n_panels):
            columns = [panel * n_columns + offset for offset in offsets]
            for first in trace.range(n_rows, ROWS):
                chosen = [(first + i).at_most(n_rows + -1) for i in range(ROWS)]  # the last row may repeat
                sums = [[Variable(bias[matrix, column]) for column in columns] for _ in chosen]
                for term in trace.range(depth):
                    panels.prefetch(matrix, panel + 1, 0, (first // ROWS * depth + term) * pace)
                    weights = [panels[matrix, panel, term, offset] for offset in offsets]
                    for row, row_sums in zip(chosen, sums, strict=True):
                        value = rows.repeated(matrix, row, term)
                        for weight, total in zip(weights, row_sums, strict=True):
                            total.set(multiply(value, weight, total.get()))
                places = [(matrix, row, column) for row in chosen for column in columns]
                totals = [total.get() for row_sums in sums for total in row_sums]
                if adds:
                    totals = [total + addend[place] for total, place in zip(totals, places, strict=True)]
                for place, value in zip(places, totals, strict=True):
                    result[place] = value


def _require(array: np.ndarray, *shape: int) -> None:
    """A kernel given other shapes would reach outside its arrays."""
    if array.shape != shape or not array.size or (shape[-1] > 1 and array.strides[-1] != array.itemsize):
        raise ValueError(f"A kernel needs contiguous rows of shape {shape}, and was given {array.shape}.")

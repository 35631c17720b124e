"""Convolution with fewer multiplications.

A block of outputs is a polynomial product, which is fixed by its values at enough points. So

    outputs = from_products · ((to_taps · taps) ⊙ (to_products · inputs))

and only the ⊙ mixes channels: one matrix product a point, where the direct way has one a tap and output.
A real point costs one product. A conjugate pair on the unit circle costs three and counts as two points.
Real points alone (Winograd's choice) lose accuracy quickly as they grow in number, and the circle alone
(a DFT) is dear. A few of each need about a quarter of a 7-tap convolution's products.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from speech_assets.codecs.engine.layers import Conv
from speech_assets.codecs.engine.onednn import PackedConv

_TRANSFORM_COST = 1.4  # a multiply-add in a transform's thin product, against one in a large product
_PASS_COST = 12  # writing a value and reading it back, in the same unit


@dataclass(frozen=True)
class Points:
    """0, ∞, the `roots`-th roots of unity (an even number), and ±r and ±1/r for each radius r."""

    roots: int
    radii: tuple[float, ...] = ()

    @property
    def count(self) -> int:
        return 2 + self.roots + 4 * len(self.radii)

    @property
    def products(self) -> int:
        return self.count + self.roots // 2 - 1

    def outputs(self, taps: int) -> int:
        """Outputs in one block."""
        return self.count - taps + 1

    def evaluation(self, length: int) -> np.ndarray:
        """(products, length): from a polynomial's coefficients to its values. The first row is at 1."""
        powers = np.arange(length)
        inner = [(sign * r) ** powers for r in self.radii for sign in (1, -1)] + [0.0**powers]
        outer = [row[::-1] for row in inner]  # at 1/r, scaled to stay small
        # A complex product is a sum of three real ones, taken along directions 60° apart.
        circle = [
            np.cos(2 * math.pi * root / self.roots * powers + math.pi * direction / 3)
            for root in range(1, self.roots // 2)
            for direction in range(3)
        ]
        return np.array([1.0**powers, (-1.0) ** powers, *inner, *outer, *circle])


@cache
def transforms(points: Points, taps: int) -> tuple[Tensor, Tensor, Tensor]:
    """to_products (products, count), to_taps (products, taps) and from_products (outputs, products)."""
    outputs = points.outputs(taps)
    at_outputs, at_taps = points.evaluation(outputs), points.evaluation(taps)
    # Output i must meet input i + k through tap k, and no other.
    meetings = np.einsum("pi,pk->ikp", at_outputs, at_taps).reshape(outputs * taps, -1)
    wanted = np.eye(points.count)[np.add.outer(np.arange(outputs), np.arange(taps)).ravel()]
    to_products = np.linalg.lstsq(meetings, wanted)[0]
    return _rounded(to_products), _rounded(at_taps), _rounded(at_outputs.T)


def _rounded(matrix: np.ndarray) -> Tensor:
    """Zeros that the solver left as noise become zeros."""
    return torch.tensor(matrix.round(10), dtype=torch.float32).contiguous()


def polyphase_shape(conv: Conv) -> tuple[int, int, int]:
    """(out, in, taps) of the equal unstrided convolution over `stride` steps laid side by side."""
    n_out, n_in, taps = conv.weight.shape
    return n_out, n_in * conv.stride, -(-taps // conv.stride)


def candidates(taps: int, dtype: torch.dtype) -> tuple[Points, ...]:
    """Points that are accurate enough. Radii save products but enlarge rounding errors, so only long
    filters in float32 get them: a whole encoder's error is then about twice that of direct convolution."""
    if taps < 5:
        return Points(2), Points(4)
    if dtype != torch.float32:
        return (Points(16),)
    return Points(10, (0.41, 0.75)), Points(12, (0.41, 0.75))


def cheapest_points(conv: Conv, dtype: torch.dtype) -> Points | None:
    """The points with which a convolution takes the least work, or None if the direct way does."""
    n_out, n_in, taps = polyphase_shape(conv)
    if conv.stride > 1 and conv.dilation > 1:
        return None

    def cost(points: Points | None) -> float:
        """An output step's, in multiply-adds of a large matrix product."""
        if points is None:
            return conv.weight.numel()
        inward = (_TRANSFORM_COST * points.count + _PASS_COST) * n_in
        outward = (_TRANSFORM_COST * points.outputs(taps) + _PASS_COST) * n_out
        return points.products * (n_in * n_out + inward + outward) / points.outputs(taps)

    return min([None, *(points for points in candidates(taps, dtype) if points.outputs(taps) > 1)], key=cost)


class ToomCookConv:
    """An unpadded convolution of (steps, channels) that yields whole blocks of outputs."""

    def __init__(self, conv: Conv, points: Points, n_lengths: int, dtype: torch.dtype) -> None:
        n_out, self._n_in, taps = polyphase_shape(conv)
        self._dilation = conv.dilation
        self.overlap = (taps - 1) * conv.stride * conv.dilation
        """Input steps that are needed beyond `stride` for each output."""
        self._to_products, to_taps, self._from_products = transforms(points, taps)
        weight = torch.nn.functional.pad(conv.weight, (0, -conv.weight.shape[2] % conv.stride))
        by_tap = weight.unflatten(2, (taps, conv.stride)).permute(2, 0, 3, 1).reshape(taps, -1)
        bias = torch.zeros(points.products, n_out)
        bias[0] = conv.bias  # the product at the point 1 reaches every output unscaled
        self._multiply = PackedConv(
            (to_taps @ by_tap).view(-1, self._n_in, 1),
            bias.flatten(),
            n_lengths,
            dtype,
            groups=points.products,
        )

    def __call__(self, steps: Tensor) -> Tensor:
        """(blocks, outputs a block, dilation, channels): time runs along the first three, memory does not.

        Steps that lie `dilation` apart form a phase, and each phase is an undilated convolution.
        """
        (products, count), outputs = self._to_products.shape, len(self._from_products)
        phases, width = self._dilation, self._n_in
        blocks = steps[self.overlap :].numel() // (outputs * phases * width)
        inputs = steps.as_strided(
            (phases, blocks, count, width), (width, outputs * phases * width, phases * width, 1)
        )
        factors = torch.empty(phases, blocks, products, width)
        to_products = self._to_products.expand(blocks, -1, -1)
        for phase_inputs, phase_factors in zip(inputs, factors, strict=True):
            torch.bmm(to_products, phase_inputs, out=phase_factors)
        multiplied = self._multiply(factors.view(phases * blocks, -1)).view(phases * blocks, products, -1)
        result = torch.bmm(self._from_products.expand(phases * blocks, -1, -1), multiplied)
        return result.view(phases, blocks, outputs, -1).permute(1, 2, 0, 3)

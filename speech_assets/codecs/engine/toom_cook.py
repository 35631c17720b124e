"""Convolution with fewer multiplications.

A block of outputs is a polynomial product, which is fixed by its values at enough points. So

    outputs = from_products · ((to_taps · taps) ⊙ (to_products · inputs))

and only the ⊙ mixes channels: one matrix product a point, where the direct way has one a tap and output.
A real point costs one product. A conjugate pair on the unit circle costs three and counts as two points.
Real points alone (Winograd's choice) lose accuracy quickly as they grow in number, and the circle alone
(a DFT) is dear. A few of each need about a quarter of a 7-tap convolution's products, at float32's accuracy.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from speech_assets.codecs.engine.layers import Conv
from speech_assets.codecs.engine.onednn import PackedConv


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
    first, second, third = (
        torch.tensor(matrix.round(10), dtype=torch.float32).contiguous()
        for matrix in (to_products, at_taps, at_outputs.T)
    )
    return first, second, third


CANDIDATES = (Points(2), Points(2, (0.5,)), Points(8, (0.58,)), Points(12, (0.59,)), Points(16, (0.59,)))
TRANSFORM_COST = 1.4
PASS_COST = 12
LARGEST_WEIGHT = 2**24


def polyphase_shape(conv: Conv) -> tuple[int, int, int]:
    """(out, in, taps) of the equal convolution whose step is `stride` of this one's, laid side by side."""
    n_out, n_in, taps = conv.weight.shape
    return n_out, n_in * conv.stride, -(-taps // conv.stride)


def cheapest_points(conv: Conv) -> Points | None:
    """The points with which a convolution takes the least arithmetic, or None if the direct way does."""
    n_out, n_in, taps = polyphase_shape(conv)
    if conv.stride > 1 and conv.dilation > 1:
        return None

    def cost(points: Points | None) -> float:
        if points is None:
            return conv.weight.numel()
        transform = (TRANSFORM_COST * points.count + PASS_COST) * n_in
        transform += (TRANSFORM_COST * points.outputs(taps) + PASS_COST) * n_out
        return points.products * (n_in * n_out + transform) / points.outputs(taps)

    usable = [p for p in CANDIDATES if p.outputs(taps) > 1 and p.products * n_in * n_out <= LARGEST_WEIGHT]
    return min([None, *usable], key=cost)


class ToomCookConv:
    """An unpadded convolution of (steps, channels) that yields whole blocks of outputs."""

    def __init__(self, conv: Conv, points: Points, n_lengths: int, dtype: torch.dtype) -> None:
        n_out, self._n_in, taps = polyphase_shape(conv)
        self._dilation = conv.dilation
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

    def __call__(self, steps: Tensor, n_outputs: int) -> Tensor:
        """(blocks, outputs a block, dilation, channels): time runs along the first three, memory does not.

        Steps that lie `dilation` apart form a phase, and each phase is an undilated convolution.
        """
        (products, count), outputs = self._to_products.shape, len(self._from_products)
        phases, width = self._dilation, self._n_in
        blocks = n_outputs // (outputs * phases)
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

"""Convolution with fewer multiplications.

A block of outputs is a polynomial product, which is fixed by its values at enough points. So

    outputs = from_products · ((to_taps · taps) ⊙ (to_products · inputs))

and only the ⊙ mixes channels: one matrix product a point, where the direct way has one a tap and output.
A real point costs one product. A conjugate pair on the unit circle costs three and counts as two points.
Real points alone (Winograd's choice) lose accuracy quickly as they grow in number, and the circle alone
(a DFT) is dear. A few of each need 2 products an output for a 7-tap convolution.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from speech_assets.codecs.base import Precision
from speech_assets.codecs.engine.kernels import Matrix

MOST_WEIGHTS = 2**23
"""A layer keeps one matrix a product. Past this many values, fetching them costs more than they save."""
_PASS_COST = 10  # writing a value and reading it back, in multiply-adds


@dataclass(frozen=True)
class Points:
    """0, ∞, the `roots`-th roots of unity (twice an odd number), and ±r and ±1/r for each radius r."""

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
        """(products, length): from a polynomial's coefficients to its values.

        The rows come in pairs, at z and -z, beginning with 1 and -1. Those at 0 and ∞ are last.
        """
        powers = np.arange(length)
        inner = [radius**powers for radius in self.radii]
        outer = [row[::-1] for row in inner]  # at 1/r, scaled to stay small
        # A complex product is a sum of three real ones, taken along directions 60° apart.
        circle = [
            np.cos(2 * math.pi * root / self.roots * powers + math.pi * direction / 3)
            for root in range(1, self.roots // 4 + 1)
            for direction in range(3)
        ]
        pairs = [row * sign**powers for row in (1.0**powers, *inner, *outer, *circle) for sign in (1, -1)]
        return np.array([*pairs, powers == 0, powers == length - 1])


@dataclass(frozen=True)
class Transforms:
    """Those that run on audio are two matrices each, applied in turn. A pair of points shares its sums over
    the even and the odd steps, so one matrix is half zeros and the other only adds and subtracts."""

    to_products: tuple[Matrix, Matrix]
    to_taps: np.ndarray
    """(products, taps)"""
    from_products: tuple[Matrix, Matrix]


@cache
def transforms(points: Points, taps: int) -> Transforms:
    outputs = points.outputs(taps)
    at_outputs, at_taps = points.evaluation(outputs), points.evaluation(taps)
    # Output i must meet input i + k through tap k, and no other.
    meetings = np.einsum("pi,pk->ikp", at_outputs, at_taps).reshape(outputs * taps, -1)
    wanted = np.eye(points.count)[np.add.outer(np.arange(outputs), np.arange(taps)).ravel()]
    to_products = np.linalg.lstsq(meetings, wanted)[0]
    butterflies = np.eye(points.products)
    butterflies[:-2, :-2] = np.kron(np.eye(points.products // 2 - 1), [[1, 1], [1, -1]])
    undone = np.linalg.inv(butterflies)
    return Transforms(
        (_matrix(undone @ to_products), _matrix(butterflies)),
        at_taps.round(10).astype(np.float32),
        (_matrix(butterflies), _matrix(at_outputs.T @ undone)),
    )


def _matrix(values: np.ndarray) -> Matrix:
    """Zeros that the solver left as noise become zeros."""
    return tuple(map(tuple, values.round(10).tolist()))


def accurate_points(taps: int, precision: Precision) -> Points:
    """Radii save products but enlarge rounding errors, so only long filters in float32 get one. A whole
    encoder's error is then about twice that of direct convolution."""
    if taps < 5:
        return Points(2)
    return Points(10, (0.55,)) if precision == "float32" else Points(14)


def cheapest_points(n_out: int, n_in: int, taps: int, precision: Precision) -> Points | None:
    """The points for a convolution, or None if the direct way takes less work."""
    points = accurate_points(taps, precision)
    if points.products * n_in * n_out > MOST_WEIGHTS:
        return None
    outputs = points.outputs(taps)
    inward, outward = (points.count / 2 + _PASS_COST) * n_in, (outputs / 2 + _PASS_COST) * n_out
    direct = outputs * taps * n_in * (n_out + _PASS_COST)
    return points if points.products * (n_in * n_out + inward + outward) < direct else None

"""Snake and ELU on a kernel's vectors, in a few multiplications each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from speech_assets.codecs.engine.jit import Vector
from speech_assets.codecs.engine.layers import Elu, Snake

# A least-squares fit: on |r| ≤ ½, sin²(πr) / π = gain · (r · (((r² + a)² + b)² + c))², within 3e-7 · |r|.
_SINE_OFFSETS = (-2.74866811, 1.28006890, -19.0053241)
_SINE_GAIN = 9.00777590e-4
# Taylor's series of (2^r - 1) / r, highest power first. On |r| ≤ ½ it is within 2e-8.
_POWER_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(7, 0, -1))

Function = Callable[[Vector, Sequence[Vector]], Vector]
"""Takes values, and their channels' two constants."""


@dataclass(frozen=True)
class Activation:
    function: Function
    constants: np.ndarray
    """(2, channels)"""

    def repeated(self, times: int) -> "Activation":
        """For so many steps laid side by side."""
        return Activation(self.function, np.tile(self.constants, times))


def activation(layer: Snake | Elu | None, width: int) -> Activation:
    """For `width` channels. Any beyond the layer's own pass unchanged."""
    constants = np.zeros((2, width), np.float32)
    if isinstance(layer, Snake):
        constants[0, : len(layer.alpha)] = layer.alpha.double().numpy() / math.pi
        constants[1, : len(layer.alpha)] = layer.gain.double().numpy() * math.pi * _SINE_GAIN
        return Activation(snake, constants)
    return Activation(elu if layer else unchanged, constants)


def unchanged(x: Vector, constants: Sequence[Vector]) -> Vector:
    return x


def snake(x: Vector, constants: Sequence[Vector]) -> Vector:
    frequency, gain = constants
    turns = x * frequency
    sine = rest = turns - turns.nearest_integer()
    for offset in _SINE_OFFSETS:
        sine = sine.times_plus(sine, offset)
    sine *= rest
    return (sine * gain).times_plus(sine, x)


def elu(x: Vector, constants: Sequence[Vector]) -> Vector:
    """max(x, 0) + 2ⁿ · (2^r - 1) + (2ⁿ - 1), where n + r = min(x, 0) · log₂e and n is an integer."""
    exponent = x.clamped(">", 0).clamped("<", -30) * math.log2(math.e)
    whole = exponent.nearest_integer()
    rest, power = exponent - whole, whole.two_to_the()
    series = x.trace.constant(_POWER_SERIES[0])
    for coefficient in _POWER_SERIES[1:]:
        series = series.times_plus(rest, coefficient)
    return (series * rest).times_plus(power, power - 1) + x.clamped("<", 0)

"""Snake and ELU for the tuned path, in fewer and cheaper passes than torch's sine and expm1 take.

Each works in units of its own: `apply(scale · x) = scale · f(x)`. The neighbouring weights absorb the scale.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from speech_assets.codecs.engine.layers import Elu, Snake

# A least-squares fit: on |r| ≤ ½, sin²(πr) / π = gain · (r · (((r² + a)² + b)² + c))², within 3e-7 · |r|.
_SINE_OFFSETS = tuple(torch.tensor(offset) for offset in (-2.74866811, 1.28006890, -19.0053241))
_SINE_GAIN = 9.00777590e-4
_SMALLEST_ALPHA = 1e-12  # below it Snake is the identity to float32, and the scale must not be zero
_LOG2_E = math.log2(math.e)
_ONE = torch.tensor(1.0)


@dataclass(frozen=True)
class Activation:
    scale: Tensor
    """(channels,), float64"""
    apply: Callable[[Tensor], Tensor]
    """Returns a contiguous tensor, whatever the layout of its input, which it leaves unchanged."""


def activation(layer: Snake | Elu | None, channels: int) -> Activation:
    ones = torch.ones(channels, dtype=torch.float64)
    if isinstance(layer, Snake):
        alpha = layer.alpha.double()
        return Activation(alpha.where(alpha.abs() > _SMALLEST_ALPHA, _SMALLEST_ALPHA) / math.pi, _snake)
    if isinstance(layer, Elu):
        return Activation(ones * _LOG2_E, _elu)
    return Activation(ones, Tensor.contiguous)


def _snake(turns: Tensor) -> Tensor:
    """u + sin²(πu) / π. Leaving out the 1e-9 that the makers add to α moves x by at most 1e-9 · x²."""
    rest = turns.round()
    torch.sub(turns, rest, out=rest)
    a, b, c = _SINE_OFFSETS
    sine = torch.addcmul(a, rest, rest)
    torch.addcmul(b, sine, sine, out=sine)
    torch.addcmul(c, sine, sine, out=sine)
    sine.mul_(rest)
    return torch.addcmul(turns, sine, sine, value=_SINE_GAIN, out=_in_order(rest))


def _elu(bits: Tensor) -> Tensor:
    """max(u, 0) + (2^min(u, 0) - 1) · log₂e"""
    below = bits.clamp(max=0).exp2_().sub_(_ONE)
    return torch.add(bits.relu(), below, alpha=_LOG2_E).contiguous()


def _in_order(spare: Tensor) -> Tensor:
    """The memory of a dense tensor that is no longer needed, as a contiguous one of the same shape."""
    return spare.as_strided((spare.numel(),), (1,)).view(spare.shape)

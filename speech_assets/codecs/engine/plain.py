"""Runs layers with torch's own operators, on a batch of clips of different lengths."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import torch
from torch import Tensor
from torch.cuda import jiterator
from torch.nn import functional

from speech_assets.codecs.engine.layers import Conv, Elu, Layer, Residual, Snake, Tanh, Upsample


def run(layers: Sequence[Layer], batch: Tensor, lengths: Sequence[int]) -> tuple[Tensor, Sequence[int]]:
    """Maps (clips, channels, steps) and each clip's length to the same for the output.

    What lies past a clip's length is arbitrary and affects nothing. In the input it may be overwritten.
    """
    for layer in layers:
        match layer:
            case Conv():
                batch, zeros = _padded(layer, batch, lengths)
                batch = functional.conv1d(
                    batch, layer.weight, layer.bias, layer.stride, zeros, layer.dilation
                )
                lengths = [layer.output_steps(length) for length in lengths]
            case Upsample():
                full = functional.conv_transpose1d(
                    _masked(batch, lengths), layer.weight, layer.bias, layer.stride
                )
                batch = full[..., layer.trim[0] : full.shape[2] - layer.trim[1]]
                lengths = [layer.output_steps(length) for length in lengths]
            case Snake():
                snake = fused_snake() if batch.is_cuda else _snake
                batch = snake(batch, layer.alpha[:, None], layer.gain[:, None])
            case Elu():
                batch = functional.elu(batch)
            case Tanh():
                batch = batch.tanh()
            case Residual():
                shortcut = run([layer.shortcut], batch, lengths)[0] if layer.shortcut else batch
                batch = shortcut + run(layer.branch, batch, lengths)[0]
    return batch, lengths


def reflected(steps: Tensor, left: int, right: int) -> Tensor:
    """(channels, steps) with reflect padding."""
    length = steps.shape[1]
    lengthened = functional.pad(steps, (0, max(0, max(left, right) + 1 - length)))
    return functional.pad(lengthened, (left, right), mode="reflect")[:, : left + length + right]


@cache
def fused_snake() -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Snake as one CUDA kernel, which passes over memory once. torch builds it with no compiler installed."""
    return jiterator._create_jit_fn(
        "template <typename T> T snake(T x, T alpha, T gain) "
        "{ T wave = ::sin(alpha * x); return x + gain * (wave * wave); }"
    )


def _snake(batch: Tensor, alpha: Tensor, gain: Tensor) -> Tensor:
    return torch.addcmul(batch, (batch * alpha).sin_().square_(), gain)


def _masked(batch: Tensor, lengths: Sequence[int]) -> Tensor:
    """Zeroes what lies past each clip, in place."""
    if (shortest := min(lengths)) < batch.shape[2]:
        past = torch.arange(shortest, batch.shape[2], device=batch.device) >= _ends(
            tuple(lengths), batch.device
        )
        batch[..., shortest:].masked_fill_(past, 0)
    return batch


@lru_cache(maxsize=1)  # the layers between two strides share one copy to the device
def _ends(lengths: tuple[int, ...], device: torch.device) -> Tensor:
    pinned = device.type == "cuda"
    return torch.tensor(lengths, pin_memory=pinned).to(device, non_blocking=pinned)[:, None, None]


def _padded(conv: Conv, batch: Tensor, lengths: Sequence[int]) -> tuple[Tensor, int]:
    """The batch, and how many zeros the convolution itself is still to add at each end."""
    left, right = conv.padding[0], max(map(conv.right_padding, lengths))
    if left == right == 0:
        return batch, 0
    if conv.pad_mode == "zeros":
        batch = _masked(batch, lengths)
        return (batch, left) if left == right else (functional.pad(batch, (left, right)), 0)
    padded = batch.new_zeros(*batch.shape[:2], left + batch.shape[2] + right)
    for row, length in enumerate(lengths):
        steps = reflected(batch[row, :, :length], left, conv.right_padding(length))
        padded[row, :, : steps.shape[1]] = steps
    return padded, 0

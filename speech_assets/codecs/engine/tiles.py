"""Cuts a stream of steps into the overlapping windows that one convolution reads.

A stream is an iterator of (steps, channels) pieces. A piece is valid until the next one is asked for.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from speech_assets.codecs.engine.layers import Conv
from speech_assets.codecs.engine.plain import reflected

Stream = Iterator[Tensor]


def padded(stream: Stream, conv: Conv, n_steps: int) -> Stream:
    """The stream of `n_steps` with the convolution's padding. Zeros at the end are left to `windows`."""
    left, right = conv.padding[0], conv.right_padding(n_steps)
    head = torch.zeros(0, conv.weight.shape[1])
    if conv.pad_mode == "zeros":
        yield head.new_zeros(left, head.shape[1])
        yield from stream
        return
    mirrored = max(left, right) + 1
    while len(head) < min(mirrored, n_steps):
        head = torch.cat([head, next(stream)])
    if n_steps < mirrored:
        yield reflected(head.T, left, right).T
        return
    yield head[1 : left + 1].flip(0)
    tail = head[:0]
    for piece in chain([head], stream):
        if right:
            tail = torch.cat([tail, piece[-mirrored:]])[-mirrored:]
        yield piece
    yield tail[-right - 1 : -1].flip(0)


def windows(stream: Stream, advances: Sequence[int], overlap: int, scale: Tensor) -> Stream:
    """Windows of `advance + overlap` steps, each starting where the last one's advance ended.

    They hold the stream times `scale`, then zeros. The caller may overwrite them.
    """
    buffer = torch.empty(max(advances) + overlap, len(scale))
    piece = carried = buffer[:0]
    for advance in advances:
        window, filled = buffer[: advance + overlap], len(carried)
        window[:filled] = carried
        while filled < len(window):
            if not len(piece):
                if (following := next(stream, None)) is None:
                    window[filled:] = 0
                    break
                piece = following
            taken, piece = piece[: len(window) - filled], piece[len(window) - filled :]
            torch.mul(taken, scale, out=window[filled : filled + len(taken)])
            filled += len(taken)
        carried = window[advance:].clone()
        yield window

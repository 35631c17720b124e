"""Cuts a stream of steps into the overlapping windows that one convolution reads.

A stream is an iterator of (steps, channels) pieces. A piece is valid until the next one is asked for.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import torch

from speech_assets.codecs.engine.layers import Conv
from speech_assets.codecs.engine.plain import reflected

Stream = Iterator[np.ndarray]


def padded(stream: Stream, conv: Conv, n_steps: int, width: int) -> Stream:
    """The stream of `n_steps` with the convolution's padding. Zeros at the end are left to `fill`."""
    left, right = conv.padding[0], conv.right_padding(n_steps)
    if conv.pad_mode == "zeros":
        yield np.zeros((left, width), np.float32)
        yield from stream
        return
    head, mirrored = np.zeros((0, width), np.float32), max(left, right) + 1
    while len(head) < min(mirrored, n_steps):
        head = np.concatenate([head, next(stream)])
    if n_steps < mirrored:
        yield reflected(torch.from_numpy(head).T, left, right).T.numpy()
        return
    yield head[left:0:-1]
    tail = head[:0]
    for piece in chain([head], stream):
        if right:
            tail = np.concatenate([tail, piece[-mirrored:]])[-mirrored:]
        yield piece
    yield tail[-right - 1 : -1][::-1]


def fill(buffer: np.ndarray, stream: Stream, advances: Iterable[int], overlap: int) -> Iterator[None]:
    """Puts one window after another at the start of the buffer, and yields after each.

    A window has `advance + overlap` steps, and starts where the last one's advance ended. After the stream
    come zeros.
    """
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
            window[filled : filled + len(taken)] = taken
            filled += len(taken)
        carried = window[advance:]
        yield

"""The CPU's fast path: a clip streams through the layers in tiles that stay in the cache.

Each stage keeps the few steps that its next tile shares with the last, so no convolution is computed twice
and memory does not grow with the clip. It runs on one thread, and the output's bytes depend only on the clip.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from speech_assets.codecs.base import Precision
from speech_assets.codecs.engine import kernels, tiles
from speech_assets.codecs.engine.convolution import Convolution, Scratch, can_run, pointwise, round_up
from speech_assets.codecs.engine.kernels import Call
from speech_assets.codecs.engine.layers import Conv, Elu, Layer, Residual, Snake, shape_only


@dataclass(frozen=True)
class Group:
    """Layers that run together on a tile: an activation and a convolution, or a whole residual unit."""

    before: Snake | Elu | None
    conv: Conv
    between: Snake | Elu | None = None
    mix: Conv | None = None
    """A residual unit's closing one-tap convolution."""
    shortcut: Conv | None = None


def grouped(layers: Sequence[Layer]) -> list[Group] | None:
    """The layers in groups, or None if this path cannot run them."""
    groups, rest = [], list(layers)
    while rest:
        match rest:
            case [Conv() as conv, *rest]:
                groups.append(Group(None, conv))
            case [Snake() | Elu() as before, Conv() as conv, *rest]:
                groups.append(Group(before, conv))
            case [Residual(branch, shortcut), *rest]:
                match branch:
                    case (
                        Snake() | Elu() as before,
                        Conv() as conv,
                        Snake() | Elu() as between,
                        Conv(span=1) as mix,
                    ):
                        groups.append(Group(before, conv, between, mix, shortcut))
                    case _:
                        return None
            case _:
                return None
    return groups if all(can_run(group.conv) for group in groups) else None


class TunedNetwork:
    def __init__(self, groups: Sequence[Group], precision: Precision) -> None:
        widths = [kernels.padded_width(group.conv.weight.shape[1]) for group in groups]
        if groups[0].before is None and groups[0].conv.dilation == 1:
            widths[0] = groups[0].conv.weight.shape[1]
        self._stages = [_Stage(*each, precision) for each in zip(groups, widths, strict=True)]
        self._n_in = groups[0].conv.weight.shape[1]
        self._n_out = len((groups[-1].mix or groups[-1].conv).bias)

    def __call__(self, clips: Sequence[Tensor]) -> list[Tensor]:
        scratch = Scratch()
        return [self._run(clip.to("cpu", torch.float32).numpy(), scratch) for clip in clips]

    def _run(self, clip: np.ndarray, scratch: Scratch) -> Tensor:
        n_steps, spare = len(clip), self._stages[0].width_in - self._n_in
        stream: tiles.Stream = iter([np.pad(clip, ((0, 0), (0, spare))) if spare else clip])
        for stage in self._stages:
            stream, n_steps = stage.run(stream, n_steps, scratch), stage.geometry.output_steps(n_steps)
        return torch.from_numpy(np.concatenate([piece[:, : self._n_out].copy() for piece in stream]))


class _Stage:
    """One group. Padding comes before the activation here, which is the same since both keep 0 at 0."""

    def __init__(self, group: Group, width_in: int, precision: Precision) -> None:
        self.geometry, self.width_in, self._precision = shape_only(group.conv), width_in, precision
        self._conv = Convolution(group.before, group.conv, group.between, width_in, precision)
        self._mix = pointwise(group.mix, precision) if group.mix else None
        self._shortcut = pointwise(group.shortcut, "float32") if group.shortcut else None

    def run(self, stream: tiles.Stream, n_steps: int, scratch: Scratch) -> tiles.Stream:
        conv, stride = self._conv, self.geometry.stride
        remaining = self.geometry.output_steps(n_steps)
        sizes = [min(conv.tile, round_up(left, conv.block)) for left in range(remaining, 0, -conv.tile)]
        window = kernels.aligned(sizes[0] * stride + conv.overlap, self.width_in)
        result = kernels.aligned(sizes[0], self._mix.width if self._mix else conv.width_out)
        calls = {size: self._calls(window, result[:size], scratch) for size in {sizes[0], sizes[-1]}}
        padded = tiles.padded(stream, self.geometry, n_steps, self.width_in)
        filling = tiles.fill(window, padded, [size * stride for size in sizes], conv.overlap)
        for size, _ in zip(sizes, filling, strict=True):
            for call in calls[size]:
                call()
            yield result[: min(size, remaining)]
            remaining -= size

    def _calls(self, window: np.ndarray, result: np.ndarray, scratch: Scratch) -> list[Call]:
        if self._mix is None:
            return self._conv.calls(window, result, scratch)
        shape = (len(result), self._conv.width_out)
        hidden = scratch.take("hidden", shape, kernels.operand_type(self._precision))
        calls = self._conv.calls(window, hidden, scratch, self._precision)
        skipped = window[None, self.geometry.padding[0] :][:, : len(result)]
        if self._shortcut:
            calls += self._shortcut(skipped, result[None])
            skipped = result[None]
        return calls + self._mix(hidden[None], result[None], skipped)

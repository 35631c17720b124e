"""The CPU's fast path: a clip streams through the layers in tiles that stay in the cache.

Each stage keeps the few steps that its next tile shares with the last, so no convolution is computed twice
and memory does not grow with the clip. Tile sizes depend only on the layers and the clip's length, and so
do the output's bytes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from speech_assets.codecs.engine import tiles
from speech_assets.codecs.engine.activations import activation
from speech_assets.codecs.engine.layers import Conv, Elu, Layer, Residual, Snake, shape_only
from speech_assets.codecs.engine.onednn import PackedConv
from speech_assets.codecs.engine.toom_cook import Points, ToomCookConv, cheapest_points, polyphase_shape

TILE_VALUES = 3 * 2**17
"""Values in a narrow layer's tile: enough to repay the calls into torch, few enough for the cache."""
TILE_ROWS = 54
"""The fewest rows in a matrix product that repay fetching a wide layer's weights from memory."""
MOST_TILE_SIZES = 8
"""A clip's last tile is shorter, but each size takes a kernel and a packing of the weights."""
PACKED_VALUES = 2**22
"""A layer has fewer tile sizes where all its packings together would pass this."""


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
    return groups if all(group.conv.span >= group.conv.stride for group in groups) else None


class TunedNetwork:
    def __init__(self, groups: Sequence[Group], dtype: torch.dtype) -> None:
        self._stages = []
        scale = _ones(groups[0].conv.weight.shape[1])
        for group in groups:
            self._stages.append(_Stage(group, scale, dtype))
            scale = self._stages[-1].output_scale
        self._unscale = scale.reciprocal().float()

    def __call__(self, clips: Sequence[Tensor]) -> list[Tensor]:
        return [self._run(clip.to("cpu", torch.float32)) for clip in clips]

    def _run(self, clip: Tensor) -> Tensor:
        stream: tiles.Stream = iter([clip])
        n_steps = len(clip)
        for stage in self._stages:
            stream, n_steps = stage.run(stream, n_steps), stage.geometry.output_steps(n_steps)
        return torch.cat([piece * self._unscale for piece in stream])


class _Stage:
    """One group, with its weights rescaled to the activations' units.

    Padding comes before the activation here, which is the same thing since both activations keep 0 at 0.
    """

    def __init__(self, group: Group, input_scale: Tensor, dtype: torch.dtype) -> None:
        n_out, n_in, _ = group.conv.weight.shape
        self.geometry = shape_only(group.conv)
        self._before, self._between = activation(group.before, n_in), activation(group.between, n_out)
        self._rescale = (self._before.scale / input_scale).float()
        conv = _rescaled(group.conv, self._before.scale, self._between.scale)
        points = cheapest_points(conv, dtype)
        self._sizes = _tile_sizes(conv, points)

        def packed(layer: Conv) -> PackedConv:
            geometry = {"stride": layer.stride, "dilation": layer.dilation}
            return PackedConv(layer.weight, layer.bias, len(self._sizes), dtype, **geometry)

        self._convolve: Callable[[Tensor], Tensor]
        if points:
            self._convolve = fast = ToomCookConv(conv, points, len(self._sizes), dtype)
            self._overlap = fast.overlap
        else:
            self._convolve, self._overlap = packed(conv), conv.span - conv.stride

        # A unit with no shortcut of its own adds to its window in place, and so keeps the window's units.
        self.output_scale = self._before.scale if group.mix else _ones(n_out)
        self._mix = self._shortcut = None
        if group.shortcut:
            self.output_scale = _ones(len(group.shortcut.bias))
            self._shortcut = packed(_rescaled(group.shortcut, self._before.scale, self.output_scale))
        if group.mix:
            self._mix = packed(_rescaled(group.mix, self._between.scale, self.output_scale))

    def run(self, stream: tiles.Stream, n_steps: int) -> tiles.Stream:
        conv, smallest, largest = self.geometry, self._sizes[0], self._sizes[-1]
        remaining = conv.output_steps(n_steps)
        sizes = [min(largest, _round_up(left, smallest)) for left in range(remaining, 0, -largest)]
        advances = [size * conv.stride for size in sizes]
        windows = tiles.windows(tiles.padded(stream, conv, n_steps), advances, self._overlap, self._rescale)
        for size, window in zip(sizes, windows, strict=True):
            yield self._run_tile(window, size)[:remaining]
            remaining -= size

    def _run_tile(self, window: Tensor, n_outputs: int) -> Tensor:
        hidden = self._between.apply(self._convolve(self._before.apply(window))).view(n_outputs, -1)
        if self._mix is None:
            return hidden
        unpadded = window[self.geometry.padding[0] :][:n_outputs]
        return self._mix.add_to(self._shortcut(unpadded) if self._shortcut else unpadded, hidden)


def _tile_sizes(conv: Conv, points: Points | None) -> range:
    """How many outputs a tile may have: the first few multiples of one number of whole blocks."""
    n_out, n_in, taps = polyphase_shape(conv)
    outputs_a_row, matrices = (points.outputs(taps), points.products) if points else (1, taps)
    n_sizes = max(PACKED_VALUES // (matrices * n_out * n_in), 1)
    if n_sizes < MOST_TILE_SIZES:
        smallest = TILE_ROWS * outputs_a_row
    else:
        n_sizes = MOST_TILE_SIZES
        smallest = TILE_VALUES // max(n_in, n_out) // n_sizes
    smallest = _round_up(smallest, outputs_a_row * conv.dilation)
    return range(smallest, smallest * n_sizes + 1, smallest)


def _rescaled(conv: Conv, input_scale: Tensor, output_scale: Tensor) -> Conv:
    factors = (output_scale[:, None] / input_scale).float()
    return replace(conv, weight=conv.weight * factors[..., None], bias=(conv.bias * output_scale).float())


def _ones(channels: int) -> Tensor:
    return torch.ones(channels, dtype=torch.float64)


def _round_up(number: int, multiple: int) -> int:
    return max(1, -(-number // multiple)) * multiple

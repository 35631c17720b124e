"""The CPU's fast path: a clip streams through the layers in tiles that stay in the cache.

Each stage keeps the few steps that its next tile shares with the last, so nothing is computed twice and
memory does not grow with the clip. Tile sizes depend only on the layers and the clip's length, and so do
the output's bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from speech_assets.codecs.engine import tiles
from speech_assets.codecs.engine.activations import activation
from speech_assets.codecs.engine.layers import Conv, Elu, Layer, Residual, Snake, shape_only
from speech_assets.codecs.engine.onednn import PackedConv
from speech_assets.codecs.engine.toom_cook import ToomCookConv, cheapest_points, polyphase_shape

TILE_VALUES = 2**18
"""Values in a tile, where the layer is narrow enough."""
TILE_ROWS = 54
"""The fewest rows in a matrix product that repay fetching a wide layer's weights from memory."""
MOST_TILE_SIZES = 8
"""A clip's last tile is shorter, but each size takes a kernel and a packing of the weights."""
PACKED_VALUES = 2**21
"""A layer has fewer tile sizes where its weights, times that number, would pass this."""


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
            case [Conv() as conv, *rest] if _is_gapless(conv):
                groups.append(Group(None, conv))
            case [Snake() | Elu() as before, Conv() as conv, *rest] if _is_gapless(conv):
                groups.append(Group(before, conv))
            case [
                Residual(
                    (Snake() | Elu() as before, Conv() as conv, Snake() | Elu() as between, Conv() as mix)
                ) as unit,
                *rest,
            ] if mix.span == 1:
                groups.append(Group(before, conv, between, mix, unit.shortcut))
            case _:
                return None
    return groups


def _is_gapless(conv: Conv) -> bool:
    return conv.span >= conv.stride


class TunedNetwork:
    def __init__(self, groups: Sequence[Group], dtype: torch.dtype) -> None:
        self._stages = []
        scale = torch.ones(groups[0].conv.weight.shape[1], dtype=torch.float64)
        for group in groups:
            self._stages.append(_Stage(group, scale, dtype))
            scale = self._stages[-1].output_scale
        self._unscale = scale.reciprocal().float()

    def __call__(self, clips: Sequence[Tensor]) -> list[Tensor]:
        return [self._run(clip.to("cpu", torch.float32)) for clip in clips]

    def _run(self, clip: Tensor) -> Tensor:
        stream, n_steps = iter([clip]), len(clip)
        for stage in self._stages:
            stream, n_steps = stage.run(stream, n_steps), stage.geometry.output_steps(n_steps)
        return torch.cat([piece * self._unscale for piece in stream])


class _Stage:
    """One group, with its weights rescaled to the activations' units and packed.

    Padding comes before the activation here, which is the same thing since both activations keep 0 at 0.
    """

    def __init__(self, group: Group, input_scale: Tensor, dtype: torch.dtype) -> None:
        conv = group.conv
        n_out, n_in, _ = conv.weight.shape
        self.geometry = shape_only(conv)
        self._before, self._between = activation(group.before, n_in), activation(group.between, n_out)
        self._rescale = (self._before.scale / input_scale).float()
        conv = _rescaled(conv, self._before.scale, self._between.scale)

        points = cheapest_points(conv)
        _, row_width, taps = polyphase_shape(conv)
        outputs_a_row = points.outputs(taps) if points else 1
        block = outputs_a_row * conv.dilation
        wanted = max(TILE_VALUES // max(row_width, n_out), TILE_ROWS * outputs_a_row)
        weights = n_out * row_width * (points.products if points else taps)
        n_sizes = min(max(PACKED_VALUES // weights, 1), MOST_TILE_SIZES)
        self._granule = _round_up(wanted // n_sizes, block)
        self._tile = _round_up(wanted, self._granule)
        n_sizes = self._tile // self._granule
        self._overlap = (taps - 1) * conv.stride * conv.dilation if points else conv.span - conv.stride
        if points:
            self._convolve = ToomCookConv(conv, points, n_sizes, dtype)
        else:
            direct = PackedConv(
                conv.weight, conv.bias, n_sizes, dtype, stride=conv.stride, dilation=conv.dilation
            )
            self._convolve = lambda steps, n_outputs: direct(steps)

        self.output_scale = self._between.scale
        self._mix = self._shortcut = None
        if group.mix:
            # An identity shortcut is added to in place, so the output stays in the window's units.
            self.output_scale = (
                torch.ones(len(group.mix.bias), dtype=torch.float64) if group.shortcut else self._before.scale
            )
            mix = _rescaled(group.mix, self._between.scale, self.output_scale)
            self._mix = PackedConv(mix.weight, mix.bias, n_sizes, dtype)
        if group.shortcut:
            shortcut = _rescaled(group.shortcut, self._before.scale, self.output_scale)
            self._shortcut = PackedConv(shortcut.weight, shortcut.bias, n_sizes, dtype)

    def run(self, stream: tiles.Stream, n_steps: int) -> tiles.Stream:
        conv = self.geometry
        remaining = conv.output_steps(n_steps)
        sizes = [min(self._tile, _round_up(left, self._granule)) for left in range(remaining, 0, -self._tile)]
        advances = [size * conv.stride for size in sizes]
        windows = tiles.windows(tiles.padded(stream, conv, n_steps), advances, self._overlap, self._rescale)
        for size, window in zip(sizes, windows, strict=True):
            yield self._run_tile(window, size)[:remaining]
            remaining -= size

    def _run_tile(self, window: Tensor, n_outputs: int) -> Tensor:
        hidden = self._between.apply(self._convolve(self._before.apply(window), n_outputs)).view(
            n_outputs, -1
        )
        if self._mix is None:
            return hidden
        unpadded = window[self.geometry.padding[0] :][:n_outputs]
        return self._mix.add_to(self._shortcut(unpadded) if self._shortcut else unpadded, hidden)


def _rescaled(conv: Conv, input_scale: Tensor, output_scale: Tensor) -> Conv:
    factors = (output_scale[:, None] / input_scale).float()
    return replace(conv, weight=conv.weight * factors[..., None], bias=(conv.bias * output_scale).float())


def _round_up(number: int, multiple: int) -> int:
    return max(1, -(-number // multiple)) * multiple

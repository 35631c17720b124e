"""Layers made ready for one device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from speech_assets.codecs.base import Precision
from speech_assets.codecs.engine.batches import BatchedNetwork
from speech_assets.codecs.engine.layers import Conv, Layer, Upsample, output_steps, shape_only


class Network:
    """A stack of layers. It picks the way to run them from the device and the layers, never by timing."""

    def __init__(
        self, layers: Sequence[Layer], device: str = "cpu", precision: Precision = "float32"
    ) -> None:
        self._device = device
        self._resizing = [shape_only(layer) for layer in layers if isinstance(layer, Conv | Upsample)]
        self._run = _runner(layers, device, precision)

    @torch.inference_mode()
    def __call__(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Maps each (steps, channels) clip, on any device, to float32 (steps, channels) on this device."""
        has_output = [output_steps(self._resizing, len(clip)) > 0 for clip in clips]
        outputs = iter(self._run([clip for clip, has in zip(clips, has_output, strict=True) if has]))
        return [
            next(outputs) if has else self._nothing(clip) for clip, has in zip(clips, has_output, strict=True)
        ]

    def _nothing(self, clip: Tensor) -> Tensor:
        channels = len(self._resizing[-1].bias) if self._resizing else clip.shape[1]
        return torch.empty(0, channels, device=self._device)


def _runner(
    layers: Sequence[Layer], device: str, precision: Precision
) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    if device == "cpu":
        from speech_assets.codecs.engine import tuned  # a GPU's worker has no need of LLVM

        if groups := tuned.grouped(layers):
            return tuned.TunedNetwork(groups, precision)
    return BatchedNetwork(layers, device, getattr(torch, precision))

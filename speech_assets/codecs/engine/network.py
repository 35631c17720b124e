"""Layers made ready for one device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from speech_assets.codecs.base import Precision
from speech_assets.codecs.engine import plain
from speech_assets.codecs.engine.layers import Layer, moved


class Network:
    """A stack of layers. It picks the way to run them from the device and the layers, never by timing."""

    def __init__(
        self, layers: Sequence[Layer], device: str = "cpu", precision: Precision = "float32"
    ) -> None:
        self._device, self._dtype = device, getattr(torch, precision)
        self._layers = [moved(layer, device, self._dtype) for layer in layers]

    @torch.inference_mode()
    def __call__(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Maps each (steps, channels) clip, on any device, to float32 (steps, channels) on this device."""
        outputs = []
        for clip in clips:
            batch, _ = plain.run(self._layers, clip.to(self._device, self._dtype).T[None], [len(clip)])
            outputs.append(batch[0].T.float().contiguous())
        return outputs

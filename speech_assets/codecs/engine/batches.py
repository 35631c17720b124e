"""The plain path: clips of similar length run together, and long clips run as overlapping excerpts.

Sizes count the values in the widest layer's output, which is a fixed number for each second of audio.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from speech_assets.codecs.engine import plain
from speech_assets.codecs.engine.layers import Conv, Layer, Residual, Upsample, moved

CPU_VALUES = 2**24  # 6 s of DAC at 44.1 kHz
GPU_VALUES = 2**28  # 95 s


def exact_float32() -> AbstractContextManager[None]:
    """Stops cuDNN from rounding float32 to TF32, as it would, and from choosing kernels by timing."""
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)


@dataclass(frozen=True)
class Footprint:
    """How a stack of layers lies over its input."""

    period: int
    """Moving the input by this many steps moves the output by a whole number of steps."""
    outputs_a_step: Fraction
    reach: int
    """No output depends on an input further from it than this many steps. A multiple of `period`."""
    values_a_step: Fraction

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "Footprint":
        period, rate, reach, values = 1, Fraction(1), Fraction(0), Fraction(1)
        pending = list(layers)
        while pending:
            match pending.pop(0):
                case Residual(branch):
                    pending[:0] = branch
                case Conv() as conv:
                    reach += max(conv.span, *conv.padding) / rate
                    rate /= conv.stride
                    values = max(values, rate * len(conv.bias))
                case Upsample() as upsample:
                    rate *= upsample.stride
                    reach += upsample.weight.shape[2] / rate
                    values = max(values, rate * len(upsample.bias))
            period = math.lcm(period, rate.denominator)
        return cls(period, rate, math.ceil(reach / period) * period, values)


@dataclass(frozen=True)
class _Excerpt:
    steps: Tensor
    kept: slice
    """The outputs that its context leaves exact."""


class BatchedNetwork:
    """Runs any layers on any device. When the device's memory runs out, it halves its batches for good."""

    def __init__(self, layers: Sequence[Layer], device: str, dtype: torch.dtype) -> None:
        self._device, self._dtype = torch.device(device), dtype
        self._layers = [moved(layer, device, dtype) for layer in layers]
        self._footprint = Footprint.of(layers)
        on_cpu = self._device.type == "cpu"
        self.batch_steps = int((CPU_VALUES if on_cpu else GPU_VALUES) / self._footprint.values_a_step)
        """The most input steps, padding included, in one batch."""
        self.shares_batches = not on_cpu
        """Company gains a CPU nothing, and could change a clip's last bits."""
        self._uploads = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None

    def __call__(self, clips: Sequence[Tensor]) -> list[Tensor]:
        while True:
            try:
                with exact_float32():
                    return self._run(clips)
            except RuntimeError as error:
                # Apple's GPUs raise a plain RuntimeError.
                if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
                    raise
                if self.batch_steps <= 4 * self._footprint.reach:
                    raise MemoryError(f"{self._device} has too little free memory for this model.") from error
            self.batch_steps //= 2

    def _run(self, clips: Sequence[Tensor]) -> list[Tensor]:
        by_clip = [self._excerpts(clip) for clip in clips]
        excerpts = [excerpt for group in by_clip for excerpt in group]
        outputs: dict[int, Tensor] = {}
        for members in self._batches([len(excerpt.steps) for excerpt in excerpts]):
            inputs = [excerpts[index].steps for index in members]
            batch, lengths = plain.run(self._layers, self._stacked(inputs), list(map(len, inputs)))
            for index, row, length in zip(members, batch, lengths, strict=True):
                outputs[index] = row.T[:length][excerpts[index].kept].float()
        in_order = (outputs.pop(index) for index in range(len(excerpts)))
        return [torch.cat([next(in_order) for _ in group]).contiguous() for group in by_clip]

    def _excerpts(self, clip: Tensor) -> list[_Excerpt]:
        period, reach, rate = self._footprint.period, self._footprint.reach, self._footprint.outputs_a_step
        if len(clip) <= self.batch_steps:
            return [_Excerpt(clip, slice(None))]
        advance = max((self.batch_steps - 2 * reach) // period * period, 2 * reach, period)
        excerpts = []
        for start in range(0, max(len(clip) - reach, 1), advance):
            first, end = max(start - reach, 0), start + advance
            last_kept = None if end + reach >= len(clip) else int((end - first) * rate)
            excerpts.append(
                _Excerpt(clip[first : end + reach], slice(int((start - first) * rate), last_kept))
            )
        return excerpts

    def _batches(self, lengths: Sequence[int]) -> list[list[int]]:
        """Longest first. A batch is closed when it is full, or the next member would be a quarter padding."""
        batches: list[list[int]] = []
        for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
            if batches and self.shares_batches:
                longest = lengths[batches[-1][0]]
                if (len(batches[-1]) + 1) * longest <= self.batch_steps and 4 * lengths[index] > 3 * longest:
                    batches[-1].append(index)
                    continue
            batches.append([index])
        return batches

    def _stacked(self, inputs: Sequence[Tensor]) -> Tensor:
        """A copy from pinned memory, on a stream of its own, overlaps the GPU's work on the last batch."""
        uploads = self._uploads if inputs[0].is_cpu else None
        pinned = uploads is not None
        length, channels = inputs[0].shape
        batch = torch.zeros(len(inputs), channels, length, device=inputs[0].device, pin_memory=pinned)
        for row, steps in zip(batch, inputs, strict=True):
            row[:, : len(steps)] = steps.T
        if uploads is not None:
            computing = torch.cuda.current_stream(self._device)
            with torch.cuda.stream(uploads):
                batch = batch.to(self._device, non_blocking=True)
            computing.wait_stream(uploads)
            batch.record_stream(computing)
        return batch.to(self._device, self._dtype)

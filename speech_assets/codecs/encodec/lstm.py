"""EnCodec's two-layer LSTM, with its skip connection."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from speech_assets.codecs.checkpoint import Parameters
from speech_assets.codecs.engine import jit, kernels
from speech_assets.codecs.engine.activations import elu
from speech_assets.codecs.engine.batches import exact_float32
from speech_assets.codecs.engine.jit import Array, Trace, Vector
from speech_assets.codecs.linear import Linear

_LAYERS = 2
_STEPS_AT_ONCE = 32  # whose inputs are projected together, so that the gates stay in the cache


def lstm_state(parameters: Parameters, name: str, width: int) -> dict[str, Tensor]:
    """The parameters, as torch's LSTM names them."""
    shapes = {"weight": (4 * width, width), "bias": (4 * width,)}
    keys = [f"{kind}_{side}_l{i}" for i in range(_LAYERS) for kind in shapes for side in ("ih", "hh")]
    return {
        key: parameters.tensor(f"{name}.lstm.{key}", shapes[key.partition("_")[0]], std=width**-0.5)
        for key in keys
    }


class PlainLstm:
    """torch's own. A GPU takes the clips together, and the CPU one by one."""

    def __init__(self, state: dict[str, Tensor], device: str) -> None:
        width = state["weight_hh_l0"].shape[1]
        self._lstm = nn.LSTM(width, width, _LAYERS, device=device).eval()
        self._lstm.load_state_dict(state)
        self._alone = device == "cpu"

    def __call__(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Maps each (steps, width) clip to the same."""
        if self._alone:
            return [clip + self._lstm(clip)[0] for clip in clips]
        return self.batched(clips)

    def batched(self, clips: Sequence[Tensor]) -> list[Tensor]:
        with exact_float32():
            return _with_skip(clips, lambda packed: self._lstm(packed)[0].data)


class TunedLstm:
    """Steps through all the clips together: one clip's step is spent fetching weights that many can share.

    A clip's bytes do not depend on its company, since the linear layer sums each row in the same order.
    """

    def __init__(self, state: dict[str, Tensor]) -> None:
        self._layers = [_TunedLayer(state, index) for index in range(_LAYERS)]

    @staticmethod
    def suits(state: dict[str, Tensor], device: str) -> bool:
        width = state["weight_hh_l0"].shape[1]
        return device == "cpu" and kernels.padded_width(width) == width

    def __call__(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Maps each (steps, width) clip to the same."""
        return _with_skip(clips, self._run)

    def _run(self, packed: rnn.PackedSequence) -> Tensor:
        for layer in self._layers:
            layer.overwrite(packed.data, packed.batch_sizes.tolist())
        return packed.data


def _with_skip(clips: Sequence[Tensor], run: Callable[[rnn.PackedSequence], Tensor]) -> list[Tensor]:
    """Packs the rows step by step, longest clip first, so the clips still running are always the first."""
    lengths, rows = [len(clip) for clip in clips], torch.cat(list(clips))
    numbers = rnn.pack_sequence(sorted(torch.arange(len(rows)).split(lengths), key=len, reverse=True))
    order = numbers.data.to(rows.device)
    outputs = run(rnn.PackedSequence(rows[order], numbers.batch_sizes))
    return list(rows.index_add_(0, order, outputs).split(lengths))


class _TunedLayer:
    def __init__(self, state: dict[str, Tensor], index: int) -> None:
        bias = state[f"bias_ih_l{index}"] + state[f"bias_hh_l{index}"]
        self._from_input = Linear(state[f"weight_ih_l{index}"], None, "cpu", "float32")
        self._from_hidden = kernels.Product(state[f"weight_hh_l{index}"].T[None], bias[None], "float32")

    def overwrite(self, rows: Tensor, running: list[int]) -> None:
        """Replaces the packed inputs with the outputs. `running` counts the clips at each step."""
        hidden, cell = torch.zeros(2, running[0], rows.shape[1]).numpy()
        gates = kernels.aligned(running[0], 4 * rows.shape[1])

        @cache
        def step(count: int) -> list[kernels.Call]:
            own = gates[None, :count]
            update = jit.bind(_update, own[0], cell[:count], hidden[:count])
            return [*self._from_hidden(hidden[None, :count], own, own), update]

        done = 0
        for first in range(0, len(running), _STEPS_AT_ONCE):
            counts = running[first : first + _STEPS_AT_ONCE]
            block = rows[done : done + sum(counts)]
            done += len(block)
            projected, outputs = self._from_input(block).numpy(), block.numpy()
            for count, end in zip(counts, accumulate(counts), strict=True):
                gates[:count] = projected[end - count : end]
                for call in step(count):
                    call()
                outputs[end - count : end] = hidden[:count]


def _update(trace: Trace, gates: Array, cell: Array, hidden: Array) -> None:
    """A kernel: one step, from (clips, 4 × width) gates."""
    n_clips, width = cell.shape
    for clip in trace.range(n_clips):
        for unit in trace.range(width, trace.lanes):
            admit, keep, candidate, show = (gates[clip, width * gate + unit] for gate in range(4))
            cell[clip, unit] = held = _sigmoid(keep) * cell[clip, unit] + _sigmoid(admit) * _tanh(candidate)
            hidden[clip, unit] = _sigmoid(show) * _tanh(held)


def _sigmoid(x: Vector) -> Vector:
    return _tanh(x * 0.5).times_plus(0.5, 0.5)


def _tanh(x: Vector) -> Vector:
    """(eᵃ - eᵇ) / (eᵃ + eᵇ), where a = min(2x, 0) and b = min(-2x, 0). There ELU(x) is eˣ - 1."""
    a, b = (elu((x * factor).clamped(">", 0), ()) for factor in (2, -2))
    return Vector(x.trace, x.trace.builder.fdiv((a - b).value, (a + b + 2).value))

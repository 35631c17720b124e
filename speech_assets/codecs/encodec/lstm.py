"""EnCodec's two-layer LSTM, with its skip connection."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from speech_assets.codecs.checkpoint import Parameters
from speech_assets.codecs.engine import onednn
from speech_assets.codecs.engine.batches import exact_float32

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

    A clip's bytes do not depend on its company, since oneDNN's linear layer sums each row in the same order.
    """

    def __init__(self, state: dict[str, Tensor]) -> None:
        self._layers = [_TunedLayer(state, index) for index in range(_LAYERS)]

    @staticmethod
    def suits(state: dict[str, Tensor], device: str) -> bool:
        # A row must fill whole vectors: torch's sigmoid rounds a scalar remainder differently.
        return device == "cpu" and onednn.is_available() and state["weight_hh_l0"].shape[1] % 32 == 0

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
    """tanh(x) is 2σ(2x) - 1, and torch's sigmoid is the faster by far. So the cell is held doubled."""

    def __init__(self, state: dict[str, Tensor], index: int) -> None:
        from_input, from_hidden = state[f"weight_ih_l{index}"], state[f"weight_hh_l{index}"]
        doubled = torch.tensor([1.0, 1.0, 2.0, 1.0]).repeat_interleave(from_hidden.shape[1])
        self._bias = doubled * (state[f"bias_ih_l{index}"] + state[f"bias_hh_l{index}"])
        self._from_input = torch.ops.mkldnn._reorder_linear_weight(doubled[:, None] * from_input, 256)
        self._from_hidden = torch.ops.mkldnn._reorder_linear_weight(doubled[:, None] * from_hidden, 8)

    def overwrite(self, rows: Tensor, running: list[int]) -> None:
        """Replaces the packed inputs with the outputs. `running` counts the clips at each step."""
        linear = torch.ops.mkldnn._linear_pointwise.default
        hidden, cell = torch.zeros(2, running[0], rows.shape[1])
        done = 0
        for first in range(0, len(running), _STEPS_AT_ONCE):
            counts = running[first : first + _STEPS_AT_ONCE]
            block = rows[done : done + sum(counts)]
            done += len(block)
            projected = linear(block, self._from_input, self._bias, "none", [], "")
            for count, gates, output in zip(
                counts, projected.split(counts), block.split(counts), strict=True
            ):
                if count < len(cell):
                    hidden, cell = hidden[:count], cell[:count]
                gates.add_(linear(hidden, self._from_hidden, None, "none", [], "")).sigmoid_()
                admit, keep, candidate, show = gates.chunk(4, dim=1)
                cell.mul_(keep).addcmul_(admit, candidate.sub_(0.5), value=4)
                hidden = torch.mul(show, cell.sigmoid().sub_(0.5), out=output).add_(output)

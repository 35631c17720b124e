"""The scorer's heads: one small network a score, on a Whisper encoder's states.

A head projects its input to 64 values, then runs layers of 64, 32, 16 and 1 with a ReLU before each.
The projection of an emotion or attribute takes all 1500 × 768 states, which is what makes its file 295 MB.
"""

import torch
from torch import Tensor
from torch.nn.functional import linear

from speech_assets.codecs.checkpoint import Checkpoint
from speech_assets.errors import SpeechAssetsError

ROWS = 16
"""Clips in one product. Always as many, because the kernel, and so the rounding, follows the shape."""

_HIDDEN_LAYERS = (("mlp.2", 64), ("mlp.5", 32), ("mlp.8", 16), ("mlp.11", 1))


def pooled(states: Tensor) -> Tensor:
    """What a quality head takes: (frames, width) to (4 × width)."""
    return torch.cat([states.mean(0), states.amin(0), states.amax(0), states.std(0)])


class Inputs:
    """One vector a clip, in blocks of `ROWS` that are filled up with zeros."""

    def __init__(self) -> None:
        self.blocks: list[Tensor] = []
        self.count = 0

    def append(self, vector: Tensor) -> None:
        if self.count % ROWS == 0:
            self.blocks.append(vector.new_zeros(ROWS, len(vector)))
        self.blocks[-1][self.count % ROWS] = vector
        self.count += 1


class _HeadFile(Checkpoint):
    def mismatch(self, cause: str) -> SpeechAssetsError:
        return SpeechAssetsError(f"{self.file} is not a scoring head for this Whisper: {cause}.")


def run_head(file: str, inputs: Inputs) -> list[float]:
    """Each clip's score. The head is read here and is gone on return."""
    (weight, bias), *layers = _read(file, inputs.blocks[0].shape[1])
    weight = weight.to(inputs.blocks[0].device)
    projected = torch.cat([linear(block, weight) for block in inputs.blocks]).cpu()
    scores = []
    for row in projected[: inputs.count]:
        values = row + bias
        for layer in layers:
            values = linear(values.relu(), *layer)
        scores.append(values.item())
    return scores


def _read(file: str, n_inputs: int) -> list[tuple[Tensor, Tensor]]:
    tensors = Checkpoint.read(file).tensors
    # torch.compile put its prefix on some of the published heads.
    head = _HeadFile(file, {name.removeprefix("_orig_mod."): tensor for name, tensor in tensors.items()})
    if "proj.bias" not in head.tensors:
        raise head.mismatch("it has no proj.bias")
    layers = []
    for name, n_outputs in (("proj", head.tensors["proj.bias"].numel()), *_HIDDEN_LAYERS):
        layers.append((head.weight(name, (n_outputs, n_inputs)), head.bias(name, n_outputs)))
        n_inputs = n_outputs
    head.finish()
    return layers

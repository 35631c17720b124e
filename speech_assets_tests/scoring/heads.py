"""Seeded scoring heads, saved as the published ones are."""

import os
from pathlib import Path

import torch
from torch import nn

from speech_assets.scoring.names import QUALITIES, SCORES
from speech_assets.scoring.scorer import Scorer, head_file

WHISPER_TINY = "openai/whisper-tiny"
TINY_WIDTH = 384


class Head(nn.Module):
    """The published architecture as plain torch modules, which gives the files their keys."""

    def __init__(self, n_inputs, projection):
        super().__init__()
        self.proj = nn.Linear(n_inputs, projection)
        layers = []
        for n_in, n_out in zip((projection, 64, 32, 16), (64, 32, 16, 1), strict=True):
            layers += [nn.ReLU(), nn.Dropout(0.1), nn.Linear(n_in, n_out)]
        self.mlp = nn.Sequential(*layers)

    def forward(self, inputs):
        return self.mlp(self.proj(inputs))


def seeded_head(name, width=TINY_WIDTH, projection=2):
    """Its scores vary with the clip, around a level between 0 and 3 that depends on the name."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(SCORES.index(name))
        head = Head((4 if name in QUALITIES else 1500) * width, projection)
        head.proj.bias.fill_(3.0)  # so that the first ReLU lets a narrow projection through
        for layer in head.mlp[2::3]:
            nn.init.kaiming_uniform_(layer.weight)
        head.mlp[-1].bias += 3 * torch.rand(1) - head.eval().mlp(head.proj.bias)
    return head.requires_grad_(False)


def write_heads(folder, width=TINY_WIDTH, projection=2, link=False):
    """All 59 files, for a Whisper of this width.

    The published projection has 64 rows; with 2, the files take 250 MB and a second to write.
    With `link`, the 55 large heads are one file under 55 names.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for index, name in enumerate(SCORES):
        if link and index and name not in QUALITIES:
            os.link(folder / head_file(SCORES[0]), folder / head_file(name))
            continue
        prefix = "_orig_mod." if index % 2 else ""
        tensors = seeded_head(name, width, projection).state_dict()
        torch.save({prefix + key: tensor for key, tensor in tensors.items()}, folder / head_file(name))
    return folder


def tiny_scorer(folder, **settings):
    """A working scorer on the real whisper-tiny."""
    return Scorer(heads=str(write_heads(folder)), whisper=WHISPER_TINY, **settings)

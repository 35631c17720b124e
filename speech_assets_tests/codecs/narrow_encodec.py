"""A very narrow EnCodec in the makers' layout: real strides and codebooks, seeded weights, no meaning."""

from pathlib import Path

import torch

from speech_assets.codecs import CodecConfig
from speech_assets.codecs.encodec.architecture import Architecture
from speech_assets.codecs.encodec.model import Encodec
from speech_assets.reference.export import Recording

NARROW = Architecture(width=2, latent_dim=8)


def narrow_encodec(folder, seed=0) -> Path:
    """Writes the checkpoint, with 32 codebooks of 1,024, into the folder and returns the file."""
    parameters, file = Recording(seed), Path(folder) / f"narrow_encodec_{seed}.th"
    Encodec(CodecConfig("encodec"), NARROW, parameters, "cpu")
    file.parent.mkdir(parents=True, exist_ok=True)
    torch.save(parameters.state, file)
    return file

"""Very narrow checkpoints in the makers' layout: real strides and rates, seeded weights, no meaning."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from speech_assets.codecs import CodecSpec, dac, dacvae
from speech_assets.codecs.dac_model import Dac
from speech_assets.codecs.dacvae_model import DacVae
from speech_assets.reference.export import Recording

NARROW = {"encoder_dim": 2, "latent_dim": 32, "decoder_dim": 32}


def save(parameters, file, sizes):
    file.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"state_dict": parameters.state, "metadata": {"kwargs": asdict(sizes)}}, file)
    return file


def narrow_dac(folder, seed=0, model="44khz") -> Path:
    """Writes a DAC checkpoint into the folder and returns the file. At 44 kHz: 9 codebooks of 1,024."""
    sizes, parameters = replace(dac.MODELS[model][1], **NARROW), Recording(seed)
    spec = CodecSpec(sizes.sample_rate, sizes.hop, (sizes.codebook_size,))
    Dac(spec, sizes, parameters, "cpu", "float32")
    return save(parameters, Path(folder) / f"narrow_dac_{model}_{seed}.pth", sizes)


def narrow_dacvae(folder, seed=0) -> Path:
    """Writes a DAC-VAE checkpoint, with latents of 128, into the folder and returns the file."""
    sizes, parameters = replace(dacvae.MODELS["48khz"][1], **NARROW), Recording(seed)
    spec = CodecSpec(sizes.sample_rate, sizes.hop, latent_dim=sizes.codebook_dim)
    DacVae(spec, sizes, parameters, "cpu", "float32").decode(np.zeros((1, spec.latent_dim), np.float32))
    return save(parameters, Path(folder) / f"narrow_dacvae_{seed}.pth", sizes)

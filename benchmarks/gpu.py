"""Waveforms to codes on one GPU: ours beside the makers' layers in eager torch, in seconds of audio a second.

The peer is transformers' port, which has the makers' layers and installs beside this package. Both sides hold
the same `untrained` weights, compute in float32 with TF32 off, and are timed from host memory to host memory
on their second pass. The peer's batches are sorted by length and padded with zeros.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.codecs import BATCH_SIZES, DAC, UNIT, choose_clips
from benchmarks.results import Options, Result
from speech_assets.audio.resample import resample
from speech_assets.codecs import CODECS, CodecConfig
from speech_assets.codecs.devices import available_devices
from speech_assets.errors import SpeechAssetsError
from speech_assets.reference.ports import Port, port
from speech_assets.stages.batches import GPU_TASK_S

CODECS_TIMED = {
    "DAC 44 kHz": DAC,
    "DAC-VAE": CodecConfig("dacvae", "untrained"),
    "EnCodec": CodecConfig("encodec", "untrained", codebooks=2),
}


def run(options: Options) -> Iterator[Result]:
    device = available_devices()[0]
    if device == "cpu":
        raise SpeechAssetsError("torch finds no GPU on this machine, so nothing was measured.")
    for title, config in CODECS_TIMED.items():
        yield compare(title, config, device, options)


def compare(title: str, config: CodecConfig, device: str, options: Options) -> Result:
    family = CODECS.load(config.name)
    codec = family.load(config, family.locate(config), device)
    rate = codec.spec.sample_rate
    clips = choose_clips(options.corpus, GPU_TASK_S * options.scale)
    waveforms = sorted((resample(clip.waveform(), rate) for clip in clips), key=len, reverse=True)
    audio_s = sum(map(len, waveforms)) / rate
    our_s, ours = _second_pass(partial(codec.encode, waveforms))

    peer = partial(_encode_eagerly, port(config).to(device), device, waveforms)
    alone_s, theirs = _second_pass(partial(peer, 1))
    their_s = {1: alone_s}
    with suppress(torch.OutOfMemoryError):  # a larger batch would not fit either
        for size in (size for size in BATCH_SIZES if 1 < size < 2 * len(clips)):
            their_s[size], _ = _second_pass(partial(peer, size))
    best = min(their_s, key=their_s.__getitem__)

    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    return Result(
        f"{title}, waveforms to encodings on {name}",
        audio_s / our_s,
        UNIT,
        f"the makers' layers in eager torch, batch {best}",
        audio_s / their_s[best],
        note=_agreement(ours, theirs),
    )


@torch.inference_mode()
def _encode_eagerly(model: Port, device: str, waveforms: Sequence[np.ndarray], size: int) -> list[np.ndarray]:
    """The encoding of each batch's first clip. The others are computed just the same."""
    firsts = []
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for start in range(0, len(waveforms), size):
            batch = pad_sequence(list(map(torch.from_numpy, waveforms[start : start + size])), True)
            firsts.append(model(batch[:, None].to(device)))
    return [each.cpu().numpy() for each in firsts]


def _second_pass(encode: Callable[[], list[np.ndarray]]) -> tuple[float, list[np.ndarray]]:
    """The first pass builds kernels, and lets cuDNN plan for each length."""
    encode()
    began = time.perf_counter()
    encodings = encode()
    return time.perf_counter() - began, encodings


def _agreement(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> str:
    mine, wanted = (np.concatenate([each.ravel() for each in side]) for side in (ours, theirs))
    if np.issubdtype(wanted.dtype, np.floating):
        return f"relative error {np.linalg.norm(mine - wanted) / np.linalg.norm(wanted):.1e}"
    return f"{np.mean(mine == wanted):.3%} of codes equal"

"""EnCodec, loaded: causal convolutions on either side of an LSTM, and a Euclidean residual quantizer."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from speech_assets.codecs.base import Codec, CodecConfig
from speech_assets.codecs.checkpoint import Parameters
from speech_assets.codecs.codes import checked_codes
from speech_assets.codecs.encodec.architecture import STRIDES, Architecture
from speech_assets.codecs.encodec.lstm import PlainLstm, TunedLstm, lstm_state
from speech_assets.codecs.engine import Conv, Elu, Layer, Network, Residual, Upsample
from speech_assets.codecs.linear import Linear

_FRAMES_AT_ONCE = 2048  # bounds the (frames, codebook size) table of distances


class Encodec(Codec):
    def __init__(self, config: CodecConfig, sizes: Architecture, parameters: Parameters, device: str) -> None:
        self.spec = sizes.spec(config)
        self._sizes, self._parameters, self._device = sizes, parameters, device
        before, state, after = _encoder_parts(parameters, sizes)
        self._before = Network(before, device, config.precision)
        self._lstm = TunedLstm(state) if TunedLstm.suits(state, device) else PlainLstm(state, device)
        self._after = Network(after, device, config.precision)
        codebooks = [_codebook(parameters, sizes, index) for index in range(sizes.n_codebooks)]
        self._codebooks = [codebook.to(device) for codebook in codebooks[: len(self.spec.codebook_sizes)]]
        # |x - c|² is |c|² - 2x·c and a constant.
        self._distances = [
            Linear(-2 * codebook, codebook.square().sum(dim=1), device, "float32")
            for codebook in self._codebooks
        ]
        parameters.check(lambda source: _decoder_parts(source, sizes))
        parameters.finish()

    @torch.inference_mode()
    def encode(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not clips:
            return []
        latents = self._after(self._lstm(self._before([torch.tensor(clip)[:, None] for clip in clips])))
        codes = [torch.cat([*map(self._codes, each.split(_FRAMES_AT_ONCE))], dim=1) for each in latents]
        return [each.cpu().numpy().astype(np.int16) for each in codes]

    @torch.inference_mode()
    def decode(self, encoding: np.ndarray) -> np.ndarray:
        codes = checked_codes(encoding, self.spec, "EnCodec").to(self._device)
        latents = torch.stack([book[row] for book, row in zip(self._codebooks, codes, strict=False)]).sum(0)
        before, lstm, after = self._decoder
        return after(lstm(before([latents])))[0][:, 0].cpu().numpy()

    def _codes(self, residual: Tensor) -> Tensor:
        """(frames, latent_dim) to (codebooks, frames)."""
        codes = []
        for codebook, distances in zip(self._codebooks, self._distances, strict=True):
            codes.append(distances(residual).min(dim=1).indices)
            residual = residual - codebook[codes[-1]]
        return torch.stack(codes)

    @cached_property
    def _decoder(self) -> tuple[Network, PlainLstm, Network]:
        before, state, after = _decoder_parts(self._parameters, self._sizes)
        return Network(before, self._device), PlainLstm(state, self._device), Network(after, self._device)


Parts = tuple[list[Layer], dict[str, Tensor], list[Layer]]
"""The layers before an LSTM, its parameters, and the layers after it."""


def _encoder_parts(parameters: Parameters, sizes: Architecture) -> Parts:
    width = sizes.width
    before: list[Layer] = [_conv(parameters, "encoder.model.0", 1, width, taps=7, gain=8.0)]
    for block, stride in enumerate(STRIDES):
        unit = _residual_unit(parameters, f"encoder.model.{3 * block + 1}", width)
        down = _conv(parameters, f"encoder.model.{3 * block + 3}", width, 2 * width, 2 * stride, stride)
        before += [unit, Elu(), down]
        width *= 2
    last = _conv(parameters, "encoder.model.15", width, sizes.latent_dim, taps=7)
    return before, lstm_state(parameters, "encoder.model.13", width), [Elu(), last]


def _decoder_parts(parameters: Parameters, sizes: Architecture) -> Parts:
    width = sizes.width * 2 ** len(STRIDES)
    first = _conv(parameters, "decoder.model.0", sizes.latent_dim, width, taps=7)
    state = lstm_state(parameters, "decoder.model.1", width)
    after: list[Layer] = []
    for block, stride in enumerate(reversed(STRIDES), start=1):
        name = f"decoder.model.{3 * block}.convtr.convtr"
        weight = parameters.weight(name, (width, width // 2, 2 * stride))
        width //= 2
        up = Upsample(weight, parameters.bias(name, width), stride, trim=(0, stride))
        after += [Elu(), up, _residual_unit(parameters, f"decoder.model.{3 * block + 1}", width)]
    return [first], state, [*after, Elu(), _conv(parameters, "decoder.model.15", width, 1, taps=7)]


def _residual_unit(parameters: Parameters, name: str, width: int) -> Residual:
    narrow = _conv(parameters, f"{name}.block.1", width, width // 2, taps=3)
    widen = _conv(parameters, f"{name}.block.3", width // 2, width, taps=1, gain=0.5)
    return Residual(
        (Elu(), narrow, Elu(), widen), _conv(parameters, f"{name}.shortcut", width, width, taps=1)
    )


def _conv(
    parameters: Parameters, name: str, n_in: int, n_out: int, taps: int, stride: int = 1, gain: float = 1.0
) -> Conv:
    weight = parameters.weight(f"{name}.conv.conv", (n_out, n_in, taps), gain=gain)
    bias = parameters.bias(f"{name}.conv.conv", n_out)
    return Conv(weight, bias, stride, padding=(taps - stride, 0), pad_mode="reflect", round_up=True)


def _codebook(parameters: Parameters, sizes: Architecture, index: int) -> Tensor:
    name, shape = f"quantizer.vq.layers.{index}._codebook", (sizes.codebook_size, sizes.latent_dim)
    for left_by_training, its_shape in {
        "inited": (1,),
        "cluster_size": shape[:1],
        "embed_avg": shape,
    }.items():
        parameters.tensor(f"{name}.{left_by_training}", its_shape, mean=1.0, std=0.0)
    return parameters.tensor(f"{name}.embed", shape, std=0.02)

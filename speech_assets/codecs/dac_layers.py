"""DAC's encoder and decoder at any width and strides, under the makers' parameter names.

DAC-VAE and DualCodec are built from the same two stacks.
"""

from collections.abc import Sequence

from speech_assets.codecs.checkpoint import Parameters
from speech_assets.codecs.engine import Conv, Layer, Residual, Snake, Tanh, Upsample

DILATIONS = (1, 3, 9)


def encoder_layers(
    parameters: Parameters, prefix: str, width: int, strides: Sequence[int], latent_dim: int
) -> tuple[list[Layer], Conv]:
    """The encoder from one channel of audio, and apart from it its last convolution, to `latent_dim`.

    A linear map that follows can be folded into the last convolution with `Conv.then`.
    """
    layers: list[Layer] = [same_conv(parameters, f"{prefix}.block.0", 1, width, taps=7, gain=4.0)]
    for index, stride in enumerate(strides, start=1):
        block = f"{prefix}.block.{index}.block"
        layers += [residual_unit(parameters, f"{block}.{i}", width, d) for i, d in enumerate(DILATIONS)]
        layers.append(snake(parameters, f"{block}.3", width))
        weight = parameters.weight(f"{block}.4", (2 * width, width, 2 * stride), gain=0.8)
        width *= 2
        layers.append(Conv(weight, parameters.bias(f"{block}.4", width), stride, padding=_halves(stride)))
    layers.append(snake(parameters, f"{prefix}.block.{len(strides) + 1}", width))
    return layers, same_conv(parameters, f"{prefix}.block.{len(strides) + 2}", width, latent_dim, taps=3)


def decoder_layers(
    parameters: Parameters,
    prefix: str,
    latent_dim: int,
    width: int,
    strides: Sequence[int],
    *,
    unit_positions: Sequence[int] = (2, 3, 4),
    output_names: Sequence[str] = (),
) -> list[Layer]:
    """The decoder to one channel of audio. Each odd stride leaves its output one step short.

    The last two arguments say where a variant keeps a block's residual units and the final two layers.
    """
    layers: list[Layer] = [same_conv(parameters, f"{prefix}.model.0", latent_dim, width, taps=7)]
    for index, stride in enumerate(strides, start=1):
        block = f"{prefix}.model.{index}.block"
        layers.append(snake(parameters, f"{block}.0", width))
        layers.append(upsample(parameters, f"{block}.1", width, stride))
        width //= 2
        for position, dilation in zip(unit_positions, DILATIONS, strict=True):
            layers.append(residual_unit(parameters, f"{block}.{position}", width, dilation))
    snake_name, conv_name = output_names or [f"{prefix}.model.{len(strides) + i}" for i in (1, 2)]
    layers.append(snake(parameters, snake_name, width))
    layers.append(same_conv(parameters, conv_name, width, 1, taps=7, gain=0.3))
    return [*layers, Tanh()]


def residual_unit(parameters: Parameters, name: str, width: int, dilation: int) -> Residual:
    return Residual(
        (
            snake(parameters, f"{name}.block.0", width),
            same_conv(parameters, f"{name}.block.1", width, width, taps=7, dilation=dilation),
            snake(parameters, f"{name}.block.2", width),
            same_conv(parameters, f"{name}.block.3", width, width, taps=1, gain=0.4),
        )
    )


def same_conv(
    parameters: Parameters, name: str, n_in: int, n_out: int, taps: int, dilation: int = 1, gain: float = 1.0
) -> Conv:
    """A convolution that keeps the length."""
    reach = taps // 2 * dilation
    weight = parameters.weight(name, (n_out, n_in, taps), gain=gain)
    return Conv(weight, parameters.bias(name, n_out), dilation=dilation, padding=(reach, reach))


def upsample(parameters: Parameters, name: str, width: int, stride: int) -> Upsample:
    """A transposed convolution that halves the width."""
    weight = parameters.weight(name, (width, width // 2, 2 * stride))
    return Upsample(weight, parameters.bias(name, width // 2), stride, trim=_halves(stride))


def snake(parameters: Parameters, name: str, width: int) -> Snake:
    return Snake(parameters.tensor(f"{name}.alpha", (1, width, 1), mean=1.0, std=0.2).flatten())


def _halves(stride: int) -> tuple[int, int]:
    return (stride + 1) // 2, (stride + 1) // 2

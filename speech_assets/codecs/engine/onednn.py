"""oneDNN's convolution with its weights packed once. It is the tuned path's only large product.

These are the operators that `torch.compile` emits. Unlike `torch.matmul`, they use the widest vector
instructions on every maker's processor.
"""

import platform

import torch
from torch import Tensor

_OPERATORS = ("_reorder_convolution_weight", "_convolution_pointwise", "_convolution_pointwise_")


def is_available() -> bool:
    return (
        platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
        and all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS)
    )


class PackedConv:
    """An unpadded convolution of contiguous float32 (steps, channels), for inputs of `n_lengths` lengths.

    oneDNN chooses the weights' layout by the input's length, and silently repacks on every call if they
    come in another, which takes far longer than the product. So each length gets a packing of its own.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        n_lengths: int,
        dtype: torch.dtype,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        # Without bfloat16 instructions, operands are rounded just the same and multiplied as float32.
        native = dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        self._rounding, self._dtype = dtype, dtype if native else torch.float32
        self._geometry = ([0, 0], [1, stride], [1, dilation], groups)
        self._bias = None if bias is None else bias.to(self._dtype).contiguous()
        self._unpacked: Tensor | None = self._operand(weight)[:, :, None].contiguous()
        self._n_lengths = n_lengths
        self._packings: dict[int, Tensor] = {}

    def __call__(self, steps: Tensor) -> Tensor:
        image = torch.ops.mkldnn._convolution_pointwise.default(
            _as_image(self._operand(steps)), self._weight(steps), self._bias, *self._geometry, "none", [], ""
        )
        return image[0, :, 0].T.float().contiguous()

    def add_to(self, total: Tensor, steps: Tensor) -> Tensor:
        """total += self(steps), in one pass over `total`."""
        if self._rounding != torch.float32:
            return total.add_(self(steps))
        torch.ops.mkldnn._convolution_pointwise_.binary(
            _as_image(total),
            _as_image(steps),
            self._weight(steps),
            self._bias,
            *self._geometry,
            "add",
            1.0,
            None,
            [],
            None,
        )
        return total

    def _weight(self, steps: Tensor) -> Tensor:
        length, channels = steps.shape
        if length not in self._packings:
            self._packings[length] = torch.ops.mkldnn._reorder_convolution_weight(
                self._unpacked, *self._geometry, [1, channels, 1, length]
            )
            if len(self._packings) == self._n_lengths:
                self._unpacked = None
        return self._packings[length]

    def _operand(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.dtype == self._rounding else tensor.to(self._rounding).to(self._dtype)


def _as_image(steps: Tensor) -> Tensor:
    """The same memory as one channels-last image, one pixel high."""
    length, channels = steps.shape
    return steps.as_strided((1, channels, 1, length), (length * channels, 1, length * channels, channels))

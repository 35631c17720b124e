"""A linear layer on any device. The CPU's is the engine's product, in which no row affects another."""

import torch
from torch import Tensor

from speech_assets.codecs.base import Precision
from speech_assets.codecs.engine import kernels


class Linear:
    """rows · weightᵀ + bias, in and out as float32. A third axis in front stacks separate layers."""

    def __init__(self, weight: Tensor, bias: Tensor | None, device: str, precision: Precision) -> None:
        """`weight` is (out, in), and `bias` (out,)."""
        self._n_out, self._precision = weight.shape[-2], precision
        weight = _stack(weight).mT
        bias = (weight.new_zeros(self._n_out) if bias is None else bias).expand(len(weight), -1)
        self._product = kernels.Product(weight, bias, precision) if device == "cpu" else None
        if not self._product:
            self._weight = weight.to(device, getattr(torch, precision))
            self._bias = bias[:, None].to(self._weight)

    def __call__(self, rows: Tensor) -> Tensor:
        if not self._product:
            result = torch.baddbmm(self._bias, _stack(rows).to(self._weight.dtype), self._weight).float()
            return result.view(*rows.shape[:-1], -1)
        result = torch.empty(*rows.shape[:-1], self._product.width)
        self._multiply(self._product, rows, result, adds=False)
        return result[..., : self._n_out]

    def add_to(self, total: Tensor, rows: Tensor) -> Tensor:
        """total += self(rows), where possible in one pass."""
        if not self._product or self._product.width != self._n_out:
            return total.add_(self(rows))
        self._multiply(self._product, rows, total, adds=True)
        return total

    def _multiply(self, product: kernels.Product, rows: Tensor, result: Tensor, *, adds: bool) -> None:
        if self._precision == "bfloat16":
            native = kernels.operand_type(self._precision).itemsize == 2
            rows = rows.bfloat16().view(torch.uint16) if native else rows.bfloat16().float()
        target = _stack(result).numpy()
        for call in product(_stack(rows).numpy(), target, target if adds else None):
            call()


def _stack(matrices: Tensor) -> Tensor:
    return matrices if matrices.ndim == 3 else matrices[None]

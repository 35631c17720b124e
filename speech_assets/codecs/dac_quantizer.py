"""DAC's residual quantizer, worked in its narrow codebook space.

Stage i projects the residual to a few dimensions and picks the codeword at the smallest angle:

    in_i(z - Σ_{j<i} out_j(c_j))  =  in_i(z) - Σ_{j<i} in_i.weight · out_j(c_j)

So encoding needs only the projections in_i(z), which can be folded into the encoder's last convolution,
and a small table of what each codeword takes from the later stages.
"""

import torch
from torch import Tensor
from torch.nn import functional

from speech_assets.codecs.checkpoint import Parameters

_FRAMES_AT_ONCE = 2048  # bounds the (frames, codebook size) table of similarities


class ResidualQuantizer:
    """The first `kept` of `count` stages, stored as `{prefix}.quantizers.{i}`. The rest are only checked."""

    weight: Tensor
    """(kept × codebook_dim, latent_dim), on the CPU: with `bias`, the projection that `codes` starts from."""
    bias: Tensor

    def __init__(
        self,
        parameters: Parameters,
        prefix: str,
        *,
        latent_dim: int,
        count: int,
        codebook_size: int,
        codebook_dim: int,
        kept: int | None = None,
        device: str = "cpu",
    ) -> None:
        def stage(source: Parameters, index: int) -> tuple[Tensor, ...]:
            name = f"{prefix}.quantizers.{index}"
            return (
                source.weight(f"{name}.in_proj", (codebook_dim, latent_dim, 1))[..., 0],
                source.bias(f"{name}.in_proj", codebook_dim),
                source.weight(f"{name}.out_proj", (latent_dim, codebook_dim, 1), gain=0.05)[..., 0],
                source.bias(f"{name}.out_proj", latent_dim),
                source.tensor(f"{name}.codebook.weight", (codebook_size, codebook_dim)),
            )

        kept = kept or count
        parameters.check(lambda source: [stage(source, index) for index in range(kept, count)])
        in_weights, in_biases, out_weights, out_biases, codebooks = zip(
            *(stage(parameters, index) for index in range(kept)), strict=True
        )
        self.weight, self.bias = torch.cat(in_weights), torch.cat(in_biases)
        self._device, self._dim = device, codebook_dim
        self._codebooks = [codebook.to(device) for codebook in codebooks]
        self._directions = [functional.normalize(codebook) for codebook in self._codebooks]
        self._outputs = [(w.to(device), b.to(device)) for w, b in zip(out_weights, out_biases, strict=True)]
        inward = self.weight.double()
        self._taken = [
            functional.linear(codebook.double(), inward @ w.double(), inward @ b.double()).float().to(device)
            for codebook, w, b in zip(codebooks, out_weights, out_biases, strict=True)
        ]

    def project(self, latents: Tensor) -> Tensor:
        """(frames, latent_dim) to the input of `codes`, for a caller that has not folded this step away."""
        return functional.linear(latents, self.weight.to(latents.device), self.bias.to(latents.device))

    def codes(self, projected: Tensor) -> Tensor:
        """(frames, kept × codebook_dim) to int64 (kept, frames)."""
        return torch.cat([self._codes(part) for part in projected.split(_FRAMES_AT_ONCE)], dim=1)

    def latents(self, codes: Tensor) -> Tensor:
        """The first stages' codes, (stages, frames), to the (frames, latent_dim) that they stand for."""
        first, *rest = (
            functional.linear(self._codebooks[index][row], *self._outputs[index])
            for index, row in enumerate(codes.to(self._device, torch.int64))
        )
        return sum(rest, first)

    def _codes(self, residual: Tensor) -> Tensor:
        codes = []
        for index, (directions, taken) in enumerate(zip(self._directions, self._taken, strict=True)):
            own = residual[:, index * self._dim : (index + 1) * self._dim]
            codes.append(_nearest(functional.normalize(own), directions))
            residual = residual - taken[codes[-1]]
        return torch.stack(codes)


def _nearest(points: Tensor, directions: Tensor) -> Tensor:
    """By squared distance. The lengths are 1 but for rounding, which breaks near-ties for the makers too."""
    distances = (points @ directions.T).mul_(-2).add_(points.square().sum(1, keepdim=True))
    return distances.add_(directions.square().sum(1)).argmin(dim=1)

"""Where a model's parameters come from: a checkpoint file, read strictly, or a seed.

A codec builds its layers by asking for each parameter by name and shape, so one description of an
architecture loads it, checks it and makes its untrained twin.
"""

import copy
import math
import pickle
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from speech_assets.codecs.base import LARGEST_CODEBOOK
from speech_assets.errors import SpeechAssetsError

Shape = tuple[int, ...]

_WEIGHT_NORM_NAMES = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)


class Parameters(ABC):
    """Float32 parameters by name. `mean`, `std` and `gain` shape seeded values only."""

    @abstractmethod
    def tensor(self, name: str, shape: Shape, *, mean: float = 0.0, std: float = 1.0) -> Tensor:
        """One tensor. Do not write to it."""

    @abstractmethod
    def weight(self, layer: str, shape: Shape, *, gain: float = 1.0) -> Tensor:
        """`layer.weight`, with any weight norm folded in."""

    def bias(self, layer: str, size: int) -> Tensor:
        return self.tensor(f"{layer}.bias", (size,), std=1e-4)

    @abstractmethod
    def check(self, build: Callable[["Parameters"], object]) -> None:
        """Checks the names and shapes that `build` asks for, without reading them: for a part built later."""

    @abstractmethod
    def finish(self, ignore: Callable[[str], object] = lambda name: False) -> None:
        """Fails if there is a parameter that was never asked for and is not to be ignored."""


class Seeded(Parameters):
    """Untrained parameters. Each depends only on the seed, its name and its shape, on any machine."""

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed

    def tensor(self, name: str, shape: Shape, *, mean: float = 0.0, std: float = 1.0) -> Tensor:
        values = np.random.default_rng([self._seed, zlib.crc32(name.encode())]).random(shape, np.float32)
        values -= 0.5
        values *= std * math.sqrt(12)
        values += mean
        return torch.from_numpy(values)

    def weight(self, layer: str, shape: Shape, *, gain: float = 1.0) -> Tensor:
        return self.tensor(f"{layer}.weight", shape, std=gain / math.sqrt(math.prod(shape[1:])))

    def check(self, build: Callable[[Parameters], object]) -> None:
        """A seed has every parameter."""

    def finish(self, ignore: Callable[[str], object] = lambda name: False) -> None:
        """A seed has none to spare."""


class Checkpoint(Parameters):
    """The tensors of a file."""

    def __init__(self, file: str, tensors: Mapping[str, Tensor], metadata: Any = None) -> None:
        self.file = file
        self.tensors = tensors
        self.metadata = metadata
        """What the makers' files keep beside their `state_dict`."""
        self._asked: set[str] = set()
        self._shapes_only = False

    @classmethod
    def read(cls, file: str) -> "Checkpoint":
        """Opens a safetensors or torch file, mapped rather than read where it can be. No code in it runs."""
        content = _load(file)
        tensors = content.get("state_dict", content) if isinstance(content, dict) else None
        if not isinstance(tensors, dict) or not all(
            isinstance(name, str) and isinstance(value, Tensor) for name, value in tensors.items()
        ):
            raise SpeechAssetsError(f"The checkpoint {file} does not hold a model's tensors by name.")
        return cls(file, tensors, content.get("metadata"))

    def renamed(self, rename: Callable[[str], str]) -> "Checkpoint":
        """The same tensors under another layout's names."""
        return Checkpoint(self.file, {rename(name): t for name, t in self.tensors.items()}, self.metadata)

    def tensor(self, name: str, shape: Shape, *, mean: float = 0.0, std: float = 1.0) -> Tensor:
        if name not in self.tensors:
            raise self.mismatch(f"it has no {name}")
        tensor = self.tensors[name]
        if tensor.shape != shape:
            raise self.mismatch(f"{name} has shape {tuple(tensor.shape)}, not {shape}")
        self._asked.add(name)
        if self._shapes_only:
            return torch.zeros(()).expand(shape)
        return self._finite(name, tensor.detach().to(torch.float32, copy=True))

    def weight(self, layer: str, shape: Shape, *, gain: float = 1.0) -> Tensor:
        for length_name, direction_name in _WEIGHT_NORM_NAMES:
            if f"{layer}.{direction_name}" in self.tensors:
                direction = self.tensor(f"{layer}.{direction_name}", shape)
                length = self.tensor(f"{layer}.{length_name}", (shape[0], *[1] * (len(shape) - 1)))
                if self._shapes_only:
                    return direction
                norm = torch.linalg.vector_norm(direction, dim=tuple(range(1, len(shape))), keepdim=True)
                return direction.mul_(self._finite(f"the weight norm of {layer}", length / norm))
        return self.tensor(f"{layer}.weight", shape)

    def check(self, build: Callable[[Parameters], object]) -> None:
        view = copy.copy(self)  # shares the set of names asked for
        view._shapes_only = True
        build(view)

    def finish(self, ignore: Callable[[str], object] = lambda name: False) -> None:
        spare = sorted(name for name in self.tensors.keys() - self._asked if not ignore(name))
        if spare:
            others = f" and {len(spare) - 1} more" if len(spare) > 1 else ""
            raise self.mismatch(f"the model has no place for {spare[0]}{others}")

    def shape(self, name: str, dimensions: int) -> Shape:
        """A tensor's shape, for a file that states its model's sizes in no other way."""
        if name not in self.tensors:
            raise self.mismatch(f"it has no {name}")
        shape = tuple(self.tensors[name].shape)
        if len(shape) != dimensions or 0 in shape:
            raise self.mismatch(f"{name} has shape {shape}")
        return shape

    def codebook_shape(self, name: str) -> Shape:
        """(entries, dim), with few enough entries for codes to be stored as int16."""
        shape = self.shape(name, dimensions=2)
        if shape[0] > LARGEST_CODEBOOK:
            raise self.mismatch(f"{name} has {shape[0]:,} entries, and the limit is {LARGEST_CODEBOOK:,}")
        return shape

    def mismatch(self, cause: str) -> SpeechAssetsError:
        """The error for a file that is not the model it was taken for."""
        return SpeechAssetsError(f"The checkpoint {self.file} does not fit this codec: {cause}.")

    def _finite(self, name: str, tensor: Tensor) -> Tensor:
        if not tensor.sum().isfinite():
            raise SpeechAssetsError(f"The checkpoint {self.file} is damaged: {name} is not finite.")
        return tensor


def _load(file: str) -> Any:
    try:
        if Path(file).suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(file)
        return torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except (MemoryError, PermissionError, FileNotFoundError):
        raise
    except pickle.UnpicklingError as error:
        raise SpeechAssetsError(
            f"The checkpoint {file} is not a file of plain tensors, and anything else is refused "
            "because loading it could run code."
        ) from error
    except Exception as error:  # damaged bytes surface as nearly any exception type
        raise SpeechAssetsError(
            f"The checkpoint {file} is cut short, damaged or not a checkpoint."
        ) from error

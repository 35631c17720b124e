"""Deals the samples of tar shards among distributed ranks and their `DataLoader` workers.

The shards are laid end to end and cut by sample count. So each sample goes to exactly one reader, shares
differ by one sample at most, and it does not matter whether there are more readers than shards.
"""

import random
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from torch.utils.data import IterableDataset, get_worker_info

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats.tar_shards import read_samples

T = TypeVar("T")


class Stretch(NamedTuple):
    """Some consecutive samples of one shard."""

    file: str
    start: int
    stop: int


def deal(stretches: Iterable[Stretch], reader: int, n_readers: int) -> list[Stretch]:
    """One reader's share of the samples."""
    stretches = list(stretches)
    total = sum(stop - start for _, start, stop in stretches)
    first, last = total * reader // n_readers, total * (reader + 1) // n_readers
    share, passed = [], 0
    for file, start, stop in stretches:
        low, high = max(first - passed, 0), min(last - passed, stop - start)
        if low < high:
            share.append(Stretch(file, start + low, start + high))
        passed += stop - start
    return share


def shuffled(items: Iterable[T], buffer_size: int, draws: random.Random) -> Iterator[T]:
    """The items in a random order, with no more than `buffer_size` held at once."""
    held: list[T] = []
    for item in items:
        held.append(item)
        if len(held) >= buffer_size:
            chosen = draws.randrange(len(held))
            held[chosen], held[-1] = held[-1], held[chosen]
            yield held.pop()
    draws.shuffle(held)
    yield from held


class ShardDataset(IterableDataset[T]):
    """The base of the loaders. A subclass's `__iter__` decodes what `samples()` gives it.

    `shards` has the number of samples in each file under `folder`. Without `rank` and `world_size`, those
    of `torch.distributed` are used if it has been initialized.
    """

    def __init__(
        self,
        folder: Path,
        shards: Mapping[str, int],
        *,
        shuffle: bool = False,
        seed: int = 0,
        buffer_size: int = 1000,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if rank is None and world_size is None:
            joined = torch.distributed.is_available() and torch.distributed.is_initialized()
            rank = torch.distributed.get_rank() if joined else 0
            world_size = torch.distributed.get_world_size() if joined else 1
        if rank is None or world_size is None or not 0 <= rank < world_size:
            raise SpeechAssetsError(
                f"`rank` is {rank} and `world_size` is {world_size}. Give both, with 0 <= rank < world_size."
            )
        self.folder = folder
        self.shards = dict(sorted(shards.items()))
        self.shuffle, self.seed, self.buffer_size = shuffle, seed, buffer_size
        self.rank, self.world_size = rank, world_size
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # persistent workers see it change

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass. Every rank must be given the same epoch."""
        self._epoch.fill_(epoch)

    def samples(self) -> Iterator[tuple[str, str, dict[str, bytes]]]:
        """The file, key and members of each sample that falls to this rank and worker."""
        stretches = [Stretch(file, 0, n_samples) for file, n_samples in self.shards.items()]
        draw = f"{self.seed}:{int(self._epoch)}"
        if self.shuffle:
            random.Random(draw).shuffle(stretches)
        worker = get_worker_info()
        number, n_workers = (worker.id, worker.num_workers) if worker else (0, 1)
        samples = self._read(deal(deal(stretches, self.rank, self.world_size), number, n_workers))
        if self.shuffle:
            return shuffled(samples, self.buffer_size, random.Random(f"{draw}:{self.rank}:{number}"))
        return samples

    def _read(self, stretches: Iterable[Stretch]) -> Iterator[tuple[str, str, dict[str, bytes]]]:
        for file, start, stop in stretches:
            missing = stop - start
            for key, members in read_samples(self.folder / file, start, stop):
                missing -= 1
                yield file, key, members
            if missing:
                raise SpeechAssetsError(
                    f"The shard {self.folder / file} has fewer samples than were written."
                )

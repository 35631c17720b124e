"""Streams a release of Parquet rows, and pads samples into batches."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from speech_assets.loaders.dealing import ShardDataset, Stretch
from speech_assets.release import Release
from speech_assets.rows import read_tables


class Rows(ShardDataset[dict[str, Any]]):
    """Each sample is a dict of the `columns` (all, by default), with lists of numbers as arrays.

    `dealing` takes `ShardDataset`'s arguments: `shuffle`, `seed`, `buffer_size`, `rank` and `world_size`.
    """

    def __init__(
        self, release: Release, split: str = "train", *, columns: Sequence[str] | None = None, **dealing: Any
    ) -> None:
        super().__init__(release.path, release.shards(split), **dealing)
        self.columns = columns

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row for _, _, row in self.samples())

    def _read(self, stretches: Iterable[Stretch]) -> Iterator[tuple[str, str, Any]]:
        for file, start, stop in stretches:
            rows = itertools.chain.from_iterable(map(_rows, read_tables(self.folder / file, self.columns)))
            for number, row in enumerate(itertools.islice(rows, start, stop), start):
                yield file, str(number), row


def _rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    columns = [
        (cell.values.to_numpy().astype(np.int64) for cell in column)
        if pa.types.is_list(column.type) and pa.types.is_integer(column.type.value_type)
        else column.to_pylist()
        for column in table.columns
    ]
    return (dict(zip(table.column_names, values, strict=True)) for values in zip(*columns, strict=True))


def collate(samples: Sequence[Mapping[str, Any]], padding: Mapping[str, int]) -> dict[str, Any]:
    """With `padding`, only its columns, padded on the right. Without, every column that can be stacked is.

    Arrays of floats are latents: they are padded with zeros, and `<name>_mask` is true on their real frames.
    """
    if padding:
        return {
            name: _padded([sample[name] for sample in samples], fill).long() for name, fill in padding.items()
        }
    batch: dict[str, Any] = {}
    for name in samples[0]:
        values = [sample[name] for sample in samples]
        if not all(isinstance(value, np.ndarray | torch.Tensor | int | float) for value in values):
            batch[name] = values
        elif np.ndim(values[0]) == 2 and torch.as_tensor(values[0]).is_floating_point():
            batch[name] = _padded(values, 0)
            batch[f"{name}_mask"] = _padded([[True] * len(value) for value in values], False)
        else:
            batch[name] = default_collate(values)
    return batch


def _padded(values: Sequence[Any], fill: int) -> torch.Tensor:
    return pad_sequence([torch.as_tensor(value) for value in values], batch_first=True, padding_value=fill)

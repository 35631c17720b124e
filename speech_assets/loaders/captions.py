"""Streams a `cc3m_dualcodec` release, padded to a grid of frames."""

import io
import os
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
import torch
from PIL import Image
from torch.utils.data import get_worker_info

from speech_assets.arrays import from_npy
from speech_assets.errors import SpeechAssetsError
from speech_assets.formats.cc3m_dualcodec import (
    ACOUSTIC,
    EXTRAS,
    GRID_FRAMES,
    IMAGE,
    SEMANTIC,
    SILENCE_FILE,
    TEXT,
    Cc3mDualCodec,
    Silence,
)
from speech_assets.loaders.dealing import ShardDataset
from speech_assets.release import Release, open_release

MOST_WORKERS = 4096


def to_tensor(image: Image.Image) -> torch.Tensor:
    """uint8, (3, height, width)."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


class SpokenCaptions(ShardDataset[dict[str, Any]]):
    """Each sample is a dict that the default `collate_fn` can batch.

    - `semantic`: int64 (frames,), and `acoustic`: int64 (codebooks, frames), padded with encoded silence.
    - `mask`: bool (frames,), true on speech; `n_frames` is its sum.
    - `key` and `text`.
    - `image`, if the release has images: what `transform` makes of the PIL image.
    - `json`, if the recipe has `extra_columns`: as text, because a column may be null.

    A sample longer than `frames` is skipped, and counted. `dealing` takes `ShardDataset`'s arguments:
    `shuffle`, `seed`, `buffer_size`, `rank` and `world_size`.
    """

    def __init__(
        self,
        release: Release | str | os.PathLike[str],
        split: str = "train",
        *,
        frames: int = GRID_FRAMES,
        transform: Callable[[Image.Image], Any] = to_tensor,
        **dealing: Any,
    ) -> None:
        release = release if isinstance(release, Release) else open_release(release)
        if not isinstance(release.format, Cc3mDualCodec):
            preset = release.manifest.recipe["preset"]
            raise SpeechAssetsError(f"{release.path} is a release of {preset}, not of cc3m_dualcodec.")
        if frames < 1:
            raise SpeechAssetsError(f"`frames` is {frames}, and must be 1 or more.")
        super().__init__(release.path, release.shards(split), **dealing)
        self.frames, self.transform = frames, transform
        self.silence = msgspec.json.decode((release.path / SILENCE_FILE).read_bytes(), type=Silence)
        self._skipped = torch.zeros(MOST_WORKERS, dtype=torch.int64).share_memory_()  # a slot a worker

    @property
    def skipped(self) -> int:
        """How many samples were too long in this rank's latest pass, over all its workers."""
        return int(self._skipped.sum())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        slot, n_slots = (worker.id, worker.num_workers) if worker else (0, 1)
        self._skipped[slot] = self._skipped[n_slots:] = 0
        column = torch.tensor([self.silence.semantic, *self.silence.acoustic])[:, None]
        for _, key, members in self.samples():
            codes = np.vstack([from_npy(members[SEMANTIC]), from_npy(members[ACOUSTIC])])
            if (n_frames := codes.shape[1]) > self.frames:
                self._skipped[slot] += 1
                continue
            grid = column.repeat(1, self.frames)
            grid[:, :n_frames] = torch.from_numpy(codes)
            sample = {
                "key": key,
                "text": members[TEXT].decode(),
                "semantic": grid[0],
                "acoustic": grid[1:],
                "mask": torch.arange(self.frames) < n_frames,
                "n_frames": n_frames,
            }
            if IMAGE in members:
                sample["image"] = self.transform(Image.open(io.BytesIO(members[IMAGE]), formats=["JPEG"]))
            if EXTRAS in members:
                sample["json"] = members[EXTRAS].decode()
            yield sample

"""Deals clips among the workers that hold the codec."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from speech_assets.stages import tasks
from speech_assets.stages.workers import Workers

GPU_TASK_S = 600.0
"""Seconds of audio that a GPU's worker gets at a time. The codec cuts them into batches that fit."""

C = TypeVar("C", tasks.Clip, tasks.Held)


def encode_clips(
    workers: Workers, model: tasks.Model, clips: Sequence[C]
) -> Iterator[tuple[list[C], list[bytes]]]:
    """Each batch with its encodings, as they finish."""
    wanted_s = model.family.batch_s if workers.devices == ["cpu"] else GPU_TASK_S
    work = ((model, batch) for batch in batches(clips, wanted_s, workers.model_workers))
    for (_, batch), encodings in workers.on_model(tasks.encode, work):
        yield batch, encodings


def batches(clips: Sequence[C], wanted_s: float, n_workers: int) -> Iterator[list[C]]:
    """Batches of up to about `wanted_s`, sized to keep all workers busy to the end.

    The longest clips go first, and beside their like. Segments keep their order, which lets a worker
    decode their recording once.
    """
    total_s = sum(clip.duration_s for clip in clips)
    rounds = max(1, -(-total_s // (wanted_s * n_workers))) if wanted_s else np.inf
    share_s = total_s / (rounds * n_workers)
    batch: list[C] = []
    dealt_s, due_s = 0.0, share_s
    for clip in sorted(clips, key=lambda clip: -np.inf if clip.is_segment else -clip.duration_s):
        if batch and dealt_s + clip.duration_s / 2 > due_s:
            yield batch
            batch, due_s = [], due_s + share_s
        batch.append(clip)
        dealt_s += clip.duration_s
    if batch:
        yield batch

"""Fetches what a bucket's tar holds: each place's latent and reference, from source tars or the cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from speech_assets.arrays import from_npy
from speech_assets.errors import source_changed
from speech_assets.formats.dacvae_buckets import Context, DacVaeBuckets
from speech_assets.rows import Row
from speech_assets.stages.buckets import tars

BATCH_FRAMES = 32_768
"""A shard is written about this many frames at a time, which is 16 MB."""
BATCH_SAMPLES = 1024
CLIP_COLUMNS = ("id", "audio", "speech_key", "audio_hash", "trim_start", "trim_end", "duration_s")
RECORD_COLUMNS = ("source", "text", "speaker", "extra", "voice")

Encode = Callable[[Sequence[Row]], Mapping[str, bytes]]
"""Gives latents by `clip_key`. One that the cache has lost is encoded again."""


def records(output: DacVaeBuckets, encode: Encode | None, places: pa.Table) -> Iterator[pa.Table]:
    for batch in _batches(places.to_pylist()):
        latents = _fetch(encode, [place[side] for side in ("clip", "reference") for place in batch])
        rows = [_row(place["clip"], **{name: place[name] for name in RECORD_COLUMNS}) for place in batch]
        contexts = [
            Context(place["scores"], place["caption"], reference, place["reference"]["duration_s"])
            for place, reference in zip(batch, latents[len(batch) :], strict=True)
        ]
        yield output.records(rows, latents[: len(batch)], contexts)


def _batches(places: Sequence[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    batch, frames = [], 0
    for place in places:
        batch.append(place)
        frames += place["clip"]["frames"] + place["reference"]["frames"]
        if frames >= BATCH_FRAMES or len(batch) >= BATCH_SAMPLES:
            yield batch
            batch, frames = [], 0
    if batch:
        yield batch


def _row(clip: dict[str, Any], **others: Any) -> Row:
    return Row(**{name: clip[name] for name in CLIP_COLUMNS}, **others)


def _fetch(encode: Encode | None, clips: Sequence[dict[str, Any]]) -> list[np.ndarray]:
    wanted = [
        tars.Member(c["tar"], c["offset"], c["size"], c["frames"]) if c["tar"] else _row(c) for c in clips
    ]
    copied = dict(tars.read_members([one for one in wanted if isinstance(one, tars.Member)]))
    rows = [one for one in wanted if isinstance(one, Row)]
    encoded = encode(rows) if encode and rows else {}
    latents = []
    for clip, one in zip(clips, wanted, strict=True):
        latent = from_npy(encoded[one.clip_key]) if isinstance(one, Row) else copied[one]
        if not isinstance(latent, np.ndarray) or (clip["tar"] and tars.digest(latent) != clip["digest"]):
            raise source_changed(clip["tar"])
        latents.append(latent)
    return latents

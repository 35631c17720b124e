"""Which cache entries the ledgers still refer to."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import duckdb
import msgspec
import numpy as np

from speech_assets.stages.tasks import Measurement
from speech_assets.store import sql
from speech_assets.store.cache import Cache

DIGITS = 15
"""Of a hash. As integers, those of a hundred million clips fit in memory; a collision only keeps an entry."""
_CLIP_KEY = re.compile(r"[0-9a-f]{32}-\d+-\d+")

Clips = np.ndarray
"""The sorted beginnings of audio hashes and of the keys of synthesized speech."""


def clips_in(db: duckdb.DuckDBPyConnection, ledgers: Sequence[Path], condition: str = "true") -> Clips:
    found = [
        db.execute(f"""
            SELECT DISTINCT ('0x' || hash[:{DIGITS}])::BIGINT AS number
            FROM (
                SELECT unnest([audio_hash, speech_key]) AS hash FROM {sql.parquet(ledger)} WHERE {condition}
            )
            WHERE hash IS NOT NULL
        """).fetchnumpy()["number"]
        for ledger in ledgers
    ]
    return union(found)


def union(groups: Iterable[np.ndarray]) -> Clips:
    return np.unique(np.concatenate([np.empty(0, np.int64), *groups]))


def subjects(cache: Cache, pack: str) -> dict[str, int]:
    """The clip that each of a pack's entries is about. An entry that is about none is left out."""
    kind, keys = cache.kind, cache.keys_in(pack)
    if kind == "speech":
        hashes = {key: key for key in keys}
    elif kind == "measurements":
        measured = (
            (key, msgspec.msgpack.decode(value, type=Measurement)) for key, value in cache.unpack(pack)
        )
        hashes = {key: found.audio_hash for key, found in measured if found.audio_hash}
    else:
        hashes = {key: key for key in keys if _CLIP_KEY.match(key)}
    return {key: int(digits[:DIGITS], 16) for key, digits in hashes.items()}


def among(numbers: Iterable[int], clips: Clips) -> np.ndarray:
    wanted = np.fromiter(numbers, np.int64)
    return np.searchsorted(clips, wanted, "right") > np.searchsorted(clips, wanted)

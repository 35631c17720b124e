"""Measures what a lower precision changes, on a few of the release's own clips."""

from pathlib import Path

import numpy as np

from speech_assets.arrays import from_npy
from speech_assets.rows import Row, from_record
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.encoded import encode_rows
from speech_assets.store import sql

MOST_CLIPS = 16
ENOUGH_S = 30.0


def agreement(dataset: Dataset, ledger: Path) -> str | None:
    """A sentence for the card, or None if the release is in float32 or nothing of it was encoded."""
    if dataset.recipe.precision == "float32" or not (rows := _sample(ledger)):
        return None
    exact = Dataset(dataset.project, dataset.name, dataset.limit)
    exact.recipe = dataset.recipe.model_copy(update={"precision": "float32"})
    dataset.progress.note("comparing with float32")
    ours, theirs = (
        np.concatenate([from_npy(encodings[row.clip_key]).ravel() for row in rows])
        for encodings in (encode_rows(dataset, rows), encode_rows(exact, rows))
    )
    sample = f"Over {len(rows)} of its clips ({sum(row.duration_s or 0 for row in rows):.0f} s)"
    if dataset.spec.codebook_sizes:
        return f"{sample}, {np.mean(ours == theirs):.1%} of the codes equal those of float32."
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    return f"{sample}, the latents' relative error against float32 is {error:.1e}."


def _sample(ledger: Path) -> list[Row]:
    """The clips with the lowest hashes, which seldom change as the corpus grows."""
    with sql.database(ledger) as db:
        query = f"FROM {sql.parquet(ledger)} WHERE reason IS NULL AND audio_hash IS NOT NULL"
        records = sql.records(db, f"{query} ORDER BY audio_hash, id LIMIT {MOST_CLIPS}")
    rows = list(map(from_record, records))
    return rows[: 1 + int(np.searchsorted(np.cumsum([row.duration_s or 0 for row in rows]), ENOUGH_S))]

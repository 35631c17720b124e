"""`bucketed`: the buckets that each sample falls in, and its draw for a place in them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from speech_assets.formats.base import Format
from speech_assets.formats.bucket_recipe import BucketRecipe, spelling
from speech_assets.formats.routing import NONE, Routes
from speech_assets.rows import from_table, read_ahead, read_tables
from speech_assets.scoring.names import SCORES
from speech_assets.sources.exclusions import Kind, mark
from speech_assets.sources.scores import PACKED
from speech_assets.stages import screening
from speech_assets.stages.buckets.scored import NO_SCORES, output_of, with_rows
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.partitioned import Stage

NAME = "bucketed"
ROUTING = ("emotions", "emotion_threshold", "attributes", "seed")
SCREENING = ("filters", "min_duration_s", "max_duration_s", "min_chars_per_s", "max_chars_per_s")
UNUSED = ("caption", "stamp", "seconds")
"""Later stages need none of these from this one. `scored_sha256` changes whenever they do."""
LARGEST_NOTED = 1e12
_ABSENT = PACKED.pack(*[math.nan] * len(SCORES))


def draws(seed: int, ids: Sequence[str]) -> np.ndarray:
    """A full bucket keeps the samples with the lowest. Each has 63 bits."""
    seeded = map(str.encode, map(f"{seed}:".__add__, ids))
    return (np.fromiter(map(xxhash.xxh3_64_intdigest, seeded), np.uint64, len(ids)) >> 1).astype(np.int64)


class Bucketed(Stage):
    name = NAME
    version = 2
    compression = "lz4"
    description = (
        "One row an input, with the buckets that its scores put it in. Whether it gets a place in them "
        "depends on the whole corpus. Samples from tars meet the recipe's filters and opt-outs here."
    )

    def settings(self, dataset: Dataset) -> Any:
        public = dataset.recipe.public()
        return {name: public[name] for name in ROUTING + SCREENING}, sorted(
            screening.read_exclusions(dataset.recipe)
        )

    def columns(self, format_class: type[Format]) -> Mapping[str, str]:
        return {
            "buckets": "The numbers of the buckets that the sample falls in.",
            "draw": "The seeded hash of its id. A full bucket keeps the lowest.",
            "notes": "Its value and bucket on every axis, which `why` puts in words.",
        }

    def run(self, dataset: Dataset, upstream: Path) -> Iterator[pa.Table]:
        dataset.progress.note("routing")
        recipe, routing = output_of(dataset).recipe, output_of(dataset).routing
        exclusions, upstream_size = screening.read_exclusions(recipe), upstream.stat().st_size
        for table in read_ahead(read_tables(upstream, without=UNUSED)):
            packed = b"".join(table["scores"].fill_null(_ABSENT).to_pylist())
            scores = np.frombuffer(packed, "<f8").reshape(-1, len(SCORES))
            seconds, characters = table["duration_s"].to_numpy(), pc.utf8_length(table["text"]).to_numpy()
            table = _screen(table, scores, characters, recipe, exclusions)
            kept = table["reason"].is_null().to_numpy()
            routes = routing.route(scores, seconds, characters)
            falls = (routes.buckets != NONE) & kept[:, None]
            starts = np.concatenate([[0], np.cumsum(falls.sum(axis=1))]).astype(np.int32)
            # Scores and captions are most of the bytes, so `selected` fetches them only for what it chooses.
            added = {
                "ref_size": pc.if_else(_listed("id", table["ref_id"], exclusions), None, table["ref_size"]),
                "buckets": pa.ListArray.from_arrays(starts, routes.buckets[falls]),
                "draw": pa.array(draws(recipe.seed, table["id"].to_pylist())),
                "top_score": pa.array(routes.values[:, 0], from_pandas=True),
                "notes": pc.if_else(kept, _notes(routes), None),
                "scored_sha256": pa.repeat(upstream.name, len(table)),
                "scored_size": pa.repeat(upstream_size, len(table)),
            }
            table = table.drop_columns(["scores", "ref_size"])
            yield pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **added})


def _listed(kind: Kind, names: pa.ChunkedArray, exclusions: frozenset[str]) -> np.ndarray:
    if not exclusions:
        return np.zeros(len(names), bool)
    return np.array([mark(kind, name or "") in exclusions for name in names.to_pylist()], bool)


def _notes(routes: Routes) -> pa.Array:
    """As `lineage/axes.py` reads them. Attributes are rounded, since a ledger holds them for every input."""
    attributes = routes.values[:, 1:].clip(-LARGEST_NOTED, LARGEST_NOTED).round(3)
    numbers = pa.array(np.column_stack([routes.values[:, 0], attributes]).ravel(), from_pandas=True)
    values = _joined(numbers.cast(pa.string()).fill_null("null"), routes)
    places = np.column_stack([routes.top, routes.buckets[:, 1:]]).ravel()
    spelled = pa.array(np.arange(NONE, places.max(initial=NONE) + 1)).cast(pa.string())
    buckets = _joined(spelled.take(places - NONE), routes)
    return pc.binary_join_element_wise('{"values":[', values, '],"buckets":[', buckets, "]}", "")


def _joined(cells: pa.Array, routes: Routes) -> pa.Array:
    """Each sample's cells, one an axis, as the inside of a JSON array."""
    n_samples, n_axes = routes.values.shape
    starts = np.arange(n_samples + 1, dtype=np.int32) * n_axes
    return pc.binary_join(pa.ListArray.from_arrays(starts, cells), ",")


def _screen(
    table: pa.Table,
    scores: np.ndarray,
    characters: np.ndarray,
    recipe: BucketRecipe,
    exclusions: frozenset[str],
) -> pa.Table:
    """Holds samples from tars to what `raw_audio` asks of a clip, and all samples to filters on scores."""
    seconds = table["duration_s"].to_numpy()
    unscored, from_tar = ~np.isfinite(scores).any(axis=1), table["tar"].is_valid().to_numpy()
    opted_out = _listed("id", table["id"], exclusions) | _listed("speaker", table["speaker"], exclusions)
    each_is_tested = bool(recipe.filters or recipe.min_chars_per_s or recipe.max_chars_per_s)
    unusual = (seconds < recipe.min_duration_s) | (seconds > recipe.max_duration_s)
    unusual |= (characters == 0) | (characters > screening.LONGEST_TEXT)
    doubtful = opted_out | (table["reason"].is_null().to_numpy() & (unscored | unusual | each_is_tested))
    if not doubtful.any():
        return table
    score_of = {name: SCORES.index(known) for name in recipe.filters if (known := spelling(name, SCORES))}
    on_scores, on_corpus = {name: recipe.filters[name] for name in score_of}, recipe.corpus_filters()
    rows = from_table(table)
    for number in np.flatnonzero(doubtful):
        row = rows[number]
        if drop := screening.excluded(row, exclusions):
            row.text, row.extra, row.audio = "", None, None
        elif from_tar[number]:
            lengths = {"target_duration": row.duration_s, "latent_frames": row.n_frames}
            drop = (
                screening.unfit_text(row.text)
                or screening.filtered(row, on_corpus, lengths)
                or screening.unfit_duration(row.duration_s or 0.0, row.text, recipe)
            )
        if drop is None:
            values = {name: float(scores[number, column]) for name, column in score_of.items()}
            drop = NO_SCORES if unscored[number] else screening.filtered(row, on_scores, values)
        if drop and row.reason != drop.reason:
            row.drop(NAME, drop)
    return with_rows(table, rows)

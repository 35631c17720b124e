"""What must hold of a bucket's tars, and the measurements that show it."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from speech_assets.formats.base import Expectation, Record
from speech_assets.formats.bucket_recipe import BucketRecipe
from speech_assets.formats.routing import Routing
from speech_assets.formats.tar_shards import KEY
from speech_assets.scoring.names import SCORES
from speech_assets.sources.latents import CHANNELS, npy_header

LATENT, REFERENCE, METADATA = "npy", "ref.npy", "json"
SHARD, ROW = "__shard__", "__row__"
"""The columns that say where a record stands. They are no members."""

CHECKS = {
    "members": "Each sample has its latent, its reference and its JSON with the 11 fields, and nothing else.",
    "latent_shape": "Both latents have 128 columns and at least one frame.",
    "latent_dtype": "Both latents are float32.",
    "finite": "Neither latent holds NaN or infinity.",
    "frame_counts": "The frame counts in the JSON are those of the latents.",
    "score_names": "`annotation_scores` has the 59 scores and no other, each a number or null.",
    "one_bucket_an_axis": "A sample stands in one emotion bucket at most, and in one bucket of an attribute.",
    "inside_bucket": "Each sample's scores put it in the bucket where it stands.",
    "bucket_cap": "No bucket has more samples than `bucket_cap`.",
    "tar_size": "No tar has more samples than `samples_per_tar`.",
}

_PLACE = re.compile(r"(?:(\w+)/)?(emotions/[^/]+|attributes/[^/]+/bucket_[^/]+)/(\d+)\.tar$")
_SCORE_NAMES = frozenset(SCORES)


class Place(NamedTuple):
    split: str
    folder: str
    tar: int


class Metadata(msgspec.Struct, gc=False):
    text: str
    annotation_scores: dict[str, float | None]
    caption: str
    target_duration: float
    context_duration: float
    latent_frames: int
    ref_latent_frames: int
    latent_dim: int
    speaker: str | None
    language: str | None
    episode_id: Any


_DECODER = msgspec.json.Decoder(Metadata)
_UNREADABLE = Metadata("", {}, "", math.nan, math.nan, 0, 0, 0, None, None, None)


def place_of(shard: str) -> Place:
    """What a shard's name says. A name outside the layout has no folder."""
    found = _PLACE.search(shard)
    return Place(found[1] or "train", found[2], int(found[3])) if found else Place("", "", 0)


def array(member: bytes | None, bare: bool) -> np.ndarray:
    """A member's values as they are stored. One that holds no array is an empty one of another type."""
    content = member or b""
    try:
        if bare:
            return np.frombuffer(content, "<f4").reshape(-1, CHANNELS)
        if header := npy_header(content):
            shape, fortran, dtype, offset = header
            if dtype.kind in "iuf":
                return np.frombuffer(content, dtype, offset=offset).reshape(
                    shape, order="F" if fortran else "C"
                )
    except ValueError:
        pass
    return np.zeros(0)


def facts(records: Sequence[Record], recipe: BucketRecipe, routing: Routing) -> dict[str, Any]:
    described = [_metadata(record.get(METADATA)) for record in records]
    measured = [_measure(*pair, recipe.bare_latents) for pair in zip(records, described, strict=True)]
    found: dict[str, Any] = {
        name: [one[name] for one in measured] for name in (measured[0] if measured else ())
    }

    scores = np.array([list(map(data.annotation_scores.get, SCORES)) for data in described], float)
    seconds = np.array([data.target_duration for data in described])
    characters = np.array([len(data.text) for data in described])
    routed = routing.route(scores.reshape(-1, len(SCORES)), seconds, characters).buckets

    named = {shard: place_of(shard) for shard in {record[SHARD] for record in records}}
    places, rows = [named[record[SHARD]] for record in records], np.array([record[ROW] for record in records])
    standing = np.array([routing.numbers.get(place.folder, len(routing.buckets)) for place in places])
    return found | {
        "outside_its_bucket": (routed != standing[:, None]).all(axis=1).astype(int),
        "axis_and_key": [
            f"{place.folder.rpartition('/')[0]}/{record[KEY]}"
            for place, record in zip(places, records, strict=True)
        ],
        "number_in_tar": rows + 1,
        "number_in_bucket": np.array([place.tar for place in places]) * recipe.samples_per_tar + rows + 1,
    }


def _metadata(member: bytes | None) -> Metadata:
    try:
        return _DECODER.decode(member or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _UNREADABLE


def _measure(record: Record, data: Metadata, bare: bool) -> dict[str, int]:
    latent, reference = both = array(record.get(LATENT), bare), array(record.get(REFERENCE), bare)
    present = {name for name, cell in record.items() if cell is not None} - {KEY, SHARD, ROW}
    frames, reference_frames = (len(values) if values.ndim else 0 for values in both)
    return {
        "members_missing_or_stray": len(present ^ {LATENT, REFERENCE, METADATA}),
        "json_unreadable": int(data is _UNREADABLE),
        "latent_columns": latent.shape[1] if latent.ndim == 2 and frames else 0,
        "reference_columns": reference.shape[1] if reference.ndim == 2 and reference_frames else 0,
        "latent_dim": data.latent_dim,
        "latents_not_float32": sum(values.dtype != "<f4" for values in both),
        "latents_not_finite": sum(not np.isfinite(values).all() for values in both),
        "latent_frames_error": data.latent_frames - frames,
        "ref_latent_frames_error": data.ref_latent_frames - reference_frames,
        "score_names_missing_or_stray": len(_SCORE_NAMES.symmetric_difference(data.annotation_scores)),
    }


def expectations(recipe: BucketRecipe) -> list[Expectation]:
    return [
        Expectation("members", "members_missing_or_stray"),
        Expectation("members", "json_unreadable"),
        Expectation("latent_shape", "latent_columns", CHANNELS, CHANNELS),
        Expectation("latent_shape", "reference_columns", CHANNELS, CHANNELS),
        Expectation("latent_shape", "latent_dim", CHANNELS, CHANNELS),
        Expectation("latent_dtype", "latents_not_float32"),
        Expectation("finite", "latents_not_finite"),
        Expectation("frame_counts", "latent_frames_error"),
        Expectation("frame_counts", "ref_latent_frames_error"),
        Expectation("score_names", "score_names_missing_or_stray"),
        Expectation("one_bucket_an_axis", "axis_and_key", unique=True),
        Expectation("inside_bucket", "outside_its_bucket"),
        Expectation("bucket_cap", "number_in_bucket", 1, recipe.bucket_cap),
        Expectation("tar_size", "number_in_tar", 1, recipe.samples_per_tar),
    ]

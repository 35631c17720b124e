"""A bucketed sample's place on every axis.

A ledger holds it as a few numbers a sample. The names that they stand for are kept once, in the file's
metadata, and the sentences are made when someone asks.
"""

from pathlib import Path
from typing import Any

import msgspec
import pyarrow.parquet as pq

from speech_assets.formats.bucket_facts import place_of
from speech_assets.formats.routing import EMOTION, NONE, Bucket
from speech_assets.store.sql import quote


class Legend(msgspec.Struct, frozen=True):
    axes: list[str]
    buckets: list[Bucket]
    threshold: float
    cap: int | None
    samples_per_tar: int


def read_legend(ledger: Path) -> Legend:
    with ledger.open("rb") as file:
        return msgspec.json.decode(pq.read_metadata(file).metadata[b"legend"], type=Legend)


def standing_at(legend: Legend, shard: str, row: int) -> str:
    """SQL for the sample in a row of a shard. A ledger's `file` and `row` give only one of its places."""
    place = place_of(shard)
    bucket = [bucket.folder for bucket in legend.buckets].index(place.folder)
    rank = place.tar * legend.samples_per_tar + row
    tree = quote(f'"tree":"{place.split}"')
    return f"contains(notes, {tree}) AND contains(split_part(notes, '\"ranks\"', 2), '[{bucket},{rank}]')"


def expand(account: dict[str, Any], legend: Legend) -> dict[str, Any]:
    """The account with a sentence for each axis as its `notes`, and the same as fields in `axes`."""
    notes, ranks = account["notes"], dict(account["notes"].get("ranks", ()))
    axes = []
    for axis, value, number in zip(legend.axes, notes["values"], notes["buckets"], strict=True):
        bucket = None if number == NONE else legend.buckets[number]
        place = {"axis": axis, "value": value, "bucket": bucket and bucket.folder, "file": None, "row": None}
        if axis == EMOTION:
            place |= {"emotion": bucket and bucket.name, "threshold": legend.threshold}
        if bucket is None:
            place["outcome"] = "no_score"
        elif axis == EMOTION and value < legend.threshold:
            place |= {"outcome": "below_threshold", "bucket": None}
        elif number in ranks:
            tar, row = divmod(ranks[number], legend.samples_per_tar)
            tree = "" if notes["tree"] == "train" else f"{notes['tree']}/"
            place |= {"outcome": "kept", "file": f"{tree}{bucket.folder}/{tar:06}.tar", "row": row}
        else:
            place["outcome"] = account["reason"] or "bucket_full"
        axes.append(place)
    sentences = {place["axis"]: _sentence(place, legend) for place in axes}
    if ranks:
        sentences["reference"] = notes.get("reference", "its tar's own")
    return {**account, "notes": sentences, "axes": axes}


def _sentence(place: dict[str, Any], legend: Legend) -> str:
    if place["outcome"] == "no_score":
        return "no score, so no bucket"
    measured = f"{place['value']:g}"
    if place["axis"] == EMOTION:
        side = "below" if place["outcome"] == "below_threshold" else "at or above"
        measured = (
            f"the highest is {place['emotion']}, {measured}, {side} the threshold of {legend.threshold:g}"
        )
    if place["outcome"] == "below_threshold":
        return measured
    if place["outcome"] == "kept":
        return f"{measured}: kept in {place['file']}, row {place['row']}"
    if place["outcome"] == "bucket_full":
        return f"{measured}: lost to the cap of {legend.cap:,} in {place['bucket']}"
    return f"{measured}: it falls in {place['bucket']}, but was dropped"

"""Writes a selection's shards, and checks each as it reads back. A shard made before is taken as it is."""

import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from speech_assets.formats import suites
from speech_assets.formats.suites import CheckResult, Facts
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.selected import Selection, Shard
from speech_assets.store.files import fingerprint
from speech_assets.store.work import Stored

ROWS_A_VALIDATION = 20_000
"""A validation has a fixed cost, so small shards share one."""
WRITERS = min(4, max(1, (os.cpu_count() or 1) // 2))
"""They share the interpreter, so more of them pay only where there are cores to spare."""


class Written(NamedTuple):
    file: Stored
    ids: list[str]
    facts: list[Facts]


def write_shards(dataset: Dataset, selection: Selection) -> tuple[dict[str, Stored], list[CheckResult]]:
    """Each shard's file, and the results over all of them. Raises `ChecksFailed` at the first failure."""
    work, identity = dataset.work, fingerprint(dataset.format.identity())
    keys = {shard: fingerprint(identity, shard.content) for shard in selection.shards}
    places = work.verified(selection.places)

    def made_before(shard: Shard) -> Stored | None:  # a receipt is written only once the checks have passed
        file = work.receipt("shard", keys[shard], Stored)
        return file if file and work.intact(file) else None

    def places_of(group: Sequence[Shard]) -> Iterator[pa.Table]:
        with places.open("rb") as opened:
            rows = pq.read_table(opened, filters=[("file", "in", [shard.name for shard in group])])
        rows = rows.sort_by([("file", "ascending"), ("row", "ascending")])  # as the shards are
        ends = itertools.accumulate(shard.rows for shard in group)
        return (rows.slice(end - shard.rows, shard.rows) for shard, end in zip(group, ends, strict=True))

    def write(shard: Shard, rows: pa.Table) -> Written:
        records = layout_of(dataset.format_class).records(dataset, rows)
        file = work.add(lambda path: dataset.format.write_shard(path, records))
        ids = rows["id"].to_pylist()
        return Written(file, ids, dataset.format.shard_facts(work.path(file), ids, shard.name))

    threads = ThreadPoolExecutor(WRITERS)
    try:
        found = zip(selection.shards, threads.map(made_before, selection.shards), strict=True)
        stored = {shard.name: file for shard, file in found if file}
        unchanged_rows = sum(shard.rows for shard in selection.shards if shard.name in stored)
        results = [CheckResult(name, unchanged_rows) for name in dataset.format.checks]
        for group in _groups([shard for shard in selection.shards if shard.name not in stored]):
            dataset.progress.note("writing shards")
            written = list(threads.map(write, group, places_of(group)))
            ids = [sample for shard in written for sample in shard.ids]
            facts = [part for shard in written for part in shard.facts]
            results = suites.merge(results + suites.validate(dataset.format.expectations(), ids, facts))
            suites.require(results)
            made = [shard.file for shard in written]
            list(threads.map(work.record, itertools.repeat("shard"), [keys[shard] for shard in group], made))
            stored.update(zip([shard.name for shard in group], made, strict=True))
    finally:
        threads.shutdown(cancel_futures=True)
    return stored, results


def _groups(shards: Sequence[Shard]) -> Iterator[list[Shard]]:
    group: list[Shard] = []
    for shard in shards:
        group.append(shard)
        if sum(member.rows for member in group) >= ROWS_A_VALIDATION:
            yield group
            group = []
    if group:
        yield group

"""Writes a selection's shards, and checks each as it reads back. A shard made before is taken as it is."""

import functools
import itertools
import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from speech_assets.formats import suites
from speech_assets.formats.base import Format
from speech_assets.formats.suites import CheckResult, Facts
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import Recorder, layout_of
from speech_assets.stages.selected import Selection, Shard
from speech_assets.store.files import fingerprint, flush
from speech_assets.store.work import Stored, Work

ROWS_A_VALIDATION = 20_000
"""A validation has a fixed cost, so small shards share one."""
ROWS_A_TASK = 64
FLUSHERS = 8
WRITERS = min(4, max(1, (os.cpu_count() or 1) // 2))
"""Threads share the interpreter, so more of them pay only where there are cores to spare."""


class Task(NamedTuple):
    shards: Sequence[Shard]
    places: pa.Table
    """Theirs, in order."""


class Written(NamedTuple):
    file: Stored
    ids: list[str]
    facts: list[Facts]


class Writer(NamedTuple):
    work: Work
    drafts: Path
    output: Format
    recorder: Recorder

    def write(self, task: Task, device: str = "cpu") -> list[Written]:
        written, rest = [], task.places
        for shard in task.shards:
            places, rest = rest.slice(0, shard.rows), rest.slice(shard.rows)
            write = functools.partial(self._shard, places)
            file, ids = self.work.add(write, self.drafts), places["id"].to_pylist()
            written.append(Written(file, ids, self.output.shard_facts(self.work.path(file), ids, shard.name)))
        return written

    def _shard(self, places: pa.Table, path: Path) -> None:
        self.output.write_shard(path, self.recorder(places))


def write_shards(dataset: Dataset, selection: Selection) -> tuple[dict[str, Stored], list[CheckResult]]:
    """Each shard's file, flushed, and the results over all. Raises `ChecksFailed` at the first failure."""
    work, identity = dataset.work, fingerprint(dataset.format.identity())
    keys = {shard: fingerprint(identity, shard.content) for shard in selection.shards}
    places = work.verified(selection.places)

    def made_before(shard: Shard) -> Stored | None:  # a receipt is written only once the checks have passed
        file = work.receipt("shard", keys[shard], Stored)
        return file if file and work.intact(file) else None

    with ExitStack() as stack:
        drafts = stack.enter_context(work.drafts())
        threads, flushers = ThreadPoolExecutor(WRITERS), ThreadPoolExecutor(FLUSHERS)
        stack.callback(threads.shutdown, cancel_futures=True)
        stack.callback(flushers.shutdown, cancel_futures=True)
        each = threads.map if WRITERS > 1 else map
        found = zip(selection.shards, each(made_before, selection.shards), strict=True)
        stored = {shard.name: file for shard, file in found if file}
        unchanged_rows = sum(shard.rows for shard in selection.shards if shard.name in stored)
        results = [CheckResult(name, unchanged_rows) for name in dataset.format.checks]

        groups = list(_groups([s for s in selection.shards if s.name not in stored], ROWS_A_VALIDATION))
        batches = stack.enter_context(closing(_write(dataset, threads, drafts, places, groups)))
        finished = itertools.chain.from_iterable(batches)
        for group in groups:
            dataset.progress.note("writing shards")
            written = list(itertools.islice(finished, len(group)))
            made = [shard.file for shard in written]
            flushing = flushers.map(flush, map(work.path, made))  # the disk works during the validation
            ids = [sample for shard in written for sample in shard.ids]
            facts = [part for shard in written for part in shard.facts]
            results = suites.merge(results + suites.validate(dataset.format.expectations(), ids, facts))
            suites.require(results)
            list(flushing)
            list(each(work.record, itertools.repeat("shard"), [keys[shard] for shard in group], made))
            stored.update(zip([shard.name for shard in group], made, strict=True))
        next(finished, None)  # or the workers would be taken for abandoned, and ended
    return stored, results


def _write(
    dataset: Dataset, threads: ThreadPoolExecutor, drafts: Path, places: Path, groups: Sequence[list[Shard]]
) -> Generator[list[Written], None, None]:
    """The shards in order, a few at a time. Only one group's places are held."""
    layout = layout_of(dataset.format_class)
    writer = Writer(dataset.work, drafts, dataset.format, layout.recorder(dataset))
    tasks = (_tasks(places, group) for group in groups)
    if layout.writes_in_workers(dataset):
        yield from dataset.workers.in_order(writer.write, itertools.chain.from_iterable(tasks))
    else:
        for of_group in tasks:
            yield from threads.map(writer.write, of_group)


def _tasks(places: Path, shards: Sequence[Shard]) -> Iterator[Task]:
    with places.open("rb") as opened:
        rows = pq.read_table(opened, filters=[("file", "in", [shard.name for shard in shards])])
    order = pc.sort_indices(rows, [("file", "ascending"), ("row", "ascending")])  # as the shards are
    for few in _groups(shards, ROWS_A_TASK):
        n_rows = sum(shard.rows for shard in few)
        yield Task(few, rows.take(order[:n_rows]))  # a slice would be sent with all the rows behind it
        order = order[n_rows:]


def _groups(shards: Sequence[Shard], least_rows: int) -> Iterator[list[Shard]]:
    group: list[Shard] = []
    n_rows = 0
    for shard in shards:
        group.append(shard)
        if (n_rows := n_rows + shard.rows) >= least_rows:
            yield group
            group, n_rows = [], 0
    if group:
        yield group

"""Takes a random sample of a corpus through `raw_audio`, to foresee what a build will find."""

import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from speech_assets.rows import Row, from_table
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.scan import Entry, Partition, read_entries

MOST_ARCHIVES = 16
FIRST_ENTRIES = 64


class Survey(NamedTuple):
    rows: list[Row]
    weights: list[float]
    """How many of the corpus's inputs each row stands for."""
    remaining_s: float
    """How long `raw_audio` would take over the rest. What the sample needed is in the cache now."""

    @property
    def whole(self) -> bool:
        return all(weight == 1 for weight in self.weights)


def survey(dataset: Dataset, partitions: Sequence[Partition], most: int, budget_s: float) -> Survey:
    """Up to about `most` inputs, or fewer if they take longer than the budget."""
    drawn = list(_draw(dataset, partitions, most))
    random.Random(0).shuffle(drawn)
    stage = layout_of(dataset.format_class).stages[0]
    rows: list[Row] = []
    weights: list[float] = []
    started, done, entry_s = time.monotonic(), 0, 0.0
    with tempfile.TemporaryDirectory(prefix="speech-assets-") as scratch:
        while done < len(drawn) and (not done or time.monotonic() - started + entry_s * done < budget_s):
            began, part = time.monotonic(), drawn[done : max(2 * done, FIRST_ENTRIES)]
            file = Path(scratch, "entries.parquet")
            pq.write_table(pa.table({"entry": [msgspec.msgpack.encode(entry) for entry, _ in part]}), file)
            found = [row for table in stage.run(dataset, file) for row in from_table(table)]
            rows += found
            weights += [part[row.entry][1] for row in found]
            done, entry_s = done + len(part), (time.monotonic() - began) / len(part)
    total = sum(weight for _, weight in drawn)
    scale = total / sum(weight for _, weight in drawn[:done]) if done < len(drawn) else 1
    return Survey(rows, [weight * scale for weight in weights], entry_s * (total - done))


def _draw(dataset: Dataset, partitions: Sequence[Partition], most: int) -> Iterator[tuple[Entry, float]]:
    """Entries, each with how many it stands for. Archives are slow to open, so only a few are."""
    draws, n_entries = random.Random(0), sum(partition.entries for partition in partitions)
    chosen = set(draws.sample(range(n_entries), min(most, n_entries)))
    archives, samples = [], []
    entries = (entry for p in partitions for entry in read_entries(dataset.work.verified(p.file)))
    for number, entry in enumerate(entries):
        if entry.archive:
            archives.append(entry)
        elif number in chosen:
            samples.append(entry)
    yield from ((entry, (n_entries - len(archives)) / len(samples)) for entry in samples)
    opened = draws.sample(archives, min(MOST_ARCHIVES, len(archives)))
    for entry in opened:
        source, weight = dataset.recipe.source[entry.source], len(archives) / len(opened)
        if source.has_latents or entry.archive is None:  # it has no audio to decode, so it is taken whole
            yield entry, weight
            continue
        members = list(source.unpack(entry.archive))
        taken = draws.sample(members, min(len(members), -(-most // len(opened))))
        for member in taken:
            yield Entry.of(entry.source, member), weight * len(members) / len(taken)

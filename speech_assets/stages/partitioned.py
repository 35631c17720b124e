"""What the partitioned stages share: fingerprints, receipts and the counting of drops."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import pyarrow as pa

from speech_assets.formats import suites
from speech_assets.formats.base import Format
from speech_assets.formats.suites import CheckResult
from speech_assets.rows import kept_seconds, read_tables, write_work
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.scan import Partition
from speech_assets.store.files import fingerprint, is_local
from speech_assets.store.work import Damaged, Stored

REQUESTS = 16


class Output(msgspec.Struct, frozen=True):
    """The receipt for one stage's work on one partition."""

    fingerprint: str
    file: Stored
    inputs: int
    dropped: dict[str, int]
    """By this stage and those before it."""
    kept_hours: float
    elapsed_s: float
    devices: list[str]
    """Those that the codec ran on for it."""
    checks: list[CheckResult]

    @property
    def kept(self) -> int:
        return self.inputs - sum(self.dropped.values())


class Stage(ABC):
    """Turns one partition's file into the next. Every row goes on, dropped or not."""

    name: ClassVar[str]
    description: ClassVar[str]
    version: ClassVar[int] = 1
    """Part of the fingerprint. It goes up when the same input would give another output."""
    compression: ClassVar[str] = "zstd"
    """lz4 is larger, but twice as quick to read, which shows where no model takes the time."""

    @abstractmethod
    def settings(self, dataset: Dataset) -> Any:
        """Everything besides its input that decides the output, as JSON values."""

    @abstractmethod
    def run(self, dataset: Dataset, upstream: Path) -> Iterator[pa.Table]:
        """The output, a row group at a time: the columns of `Row`, and any of the stage's own."""

    def is_idle(self, dataset: Dataset) -> bool:
        """Whether it would change nothing, so that its input can stand as its output."""
        return False

    def checks(self, format_class: type[Format]) -> Mapping[str, str]:
        """The name and description of each result that `check` gives."""
        return {}

    def check(self, dataset: Dataset, output: Path) -> list[CheckResult]:
        return []

    def columns(self, format_class: type[Format]) -> Mapping[str, str]:
        """The columns that the stage fills in, and what each holds."""
        return {}


def outputs(dataset: Dataset, stages: Sequence[Stage], partition: Partition) -> list[Output]:
    """The outputs of as many of the first stages as are up to date."""
    found: list[Output] = []
    for stage in stages:
        key = _fingerprint(dataset, stage, found[-1].file if found else partition.file)
        output = dataset.work.receipt(stage.name, key, Output)
        if output is None or not dataset.work.present(output.file):
            break
        found.append(output)
    return found


def all_outputs(
    dataset: Dataset, stages: Sequence[Stage], partitions: Sequence[Partition]
) -> list[list[Output]]:
    """Each partition's `outputs`. An object store is slow to answer, so it is asked about many at once."""
    if is_local(dataset.work.folder) or not partitions:
        return [outputs(dataset, stages, partition) for partition in partitions]
    for stage in stages:  # settings are worked out once, and not by threads
        _fingerprint(dataset, stage, partitions[0].file)
    with ThreadPoolExecutor(REQUESTS) as threads:
        return list(threads.map(lambda partition: outputs(dataset, stages, partition), partitions))


def materialize(dataset: Dataset, stages: Sequence[Stage], partition: Partition) -> Output:
    """The last stage's output. Only what is out of date or damaged is made, earlier stages included."""
    with dataset.exclusive():
        try:
            return _materialize(dataset, stages, partition)
        except Damaged:  # and so forgotten: this time it is made again
            return _materialize(dataset, stages, partition)


def _materialize(dataset: Dataset, stages: Sequence[Stage], partition: Partition) -> Output:
    *earlier, stage = stages
    before = _materialize(dataset, earlier, partition) if earlier else None
    upstream = before.file if before else partition.file
    key, work = _fingerprint(dataset, stage, upstream), dataset.work
    output = work.receipt(stage.name, key, Output)
    if output and work.present(output.file):
        return output
    started, clips_before = time.monotonic(), dataset.progress.clips
    stored = upstream
    if not stage.is_idle(dataset):
        stored = work.add(
            lambda path: write_work(path, stage.run(dataset, work.verified(upstream)), stage.compression)
        )
    checks = stage.check(dataset, work.path(stored))
    suites.require(checks)
    inputs, dropped, kept_hours = (
        (before.inputs, before.dropped, before.kept_hours)
        if before and stored == upstream
        else _count(work.path(stored))
    )
    devices = dataset.workers.devices if dataset.progress.clips > clips_before else []
    output = Output(key, stored, inputs, dropped, kept_hours, time.monotonic() - started, devices, checks)
    work.record(stage.name, key, output)
    return output


def _fingerprint(dataset: Dataset, stage: Stage, upstream: Stored) -> str:
    if stage.name not in dataset.remembered:
        dataset.remembered[stage.name] = fingerprint(stage.version, stage.settings(dataset))
    return fingerprint(stage.name, dataset.remembered[stage.name], upstream.sha256)


def _count(path: Path) -> tuple[int, dict[str, int], float]:
    inputs, dropped, kept_s = 0, Counter[str](), 0.0
    for table in read_tables(path, ["reason", "duration_s"]):
        inputs += len(table)
        dropped.update(table["reason"].drop_null().to_pylist())
        kept_s += kept_seconds(table)
    return inputs, dict(dropped.most_common()), kept_s / 3600

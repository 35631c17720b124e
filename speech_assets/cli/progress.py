"""Shows a build's progress in hours of audio."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from speech_assets.cli.common import console
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.scan import Partition
from speech_assets.wording import duration

LOG_INTERVAL_S = 30.0
"""Between lines, where standard error is not a terminal."""


class Meter:
    """Audio is measured a partition at a time, so the total is projected from the partitions begun."""

    def __init__(self, dataset: Dataset) -> None:
        self.progress = dataset.progress
        self.partitions = ""
        self.share_begun = 1.0
        self.encoding_since: float | None = None

    def on_partition(self, due: list[Partition], done: int) -> None:
        self.partitions = f"partition {done + 1:,} of {len(due):,}"
        self.share_begun = sum(p.weight for p in due[: done + 1]) / sum(p.weight for p in due)

    def read(self, activity: str) -> tuple[float | None, str]:
        """The share that is done, and a line about it."""
        if activity == "encoding" and self.encoding_since is None:
            self.encoding_since = time.monotonic()
        done_s, total_s = self.progress.audio_s, self.progress.found_s / self.share_begun
        parts = [activity, self.partitions]
        if total_s:
            about = "about " if self.share_begun < 1 else ""
            parts.append(f"{duration(done_s / 3600)} of {about}{duration(total_s / 3600)}")
        if done_s and self.encoding_since:
            speed = done_s / (time.monotonic() - self.encoding_since)
            parts.append(
                f"{speed:.1f}× real time, ETA {timedelta(seconds=round(max(0, total_s - done_s) / speed))}"
            )
        return done_s / total_s if total_s else None, ", ".join(filter(None, parts))


@contextmanager
def showing_progress(dataset: Dataset) -> Iterator[Callable[[list[Partition], int], None]]:
    meter, out, logged_at = Meter(dataset), console(stderr=True), time.monotonic()
    columns = (
        SpinnerColumn(),
        TextColumn(dataset.name),
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(
        *columns, console=out, transient=True, refresh_per_second=4, disable=not out.is_terminal
    ) as bar:
        task = bar.add_task("starting", total=None)

        def show(activity: str) -> None:
            nonlocal logged_at
            share, line = meter.read(activity)
            bar.update(task, description=line, completed=share or 0, total=None if share is None else 1)
            ended = activity == "encoding" and share is not None and share > 0.9999
            if not out.is_terminal and (ended or time.monotonic() - logged_at > LOG_INTERVAL_S):
                out.print(f"{dataset.name}: {line}", soft_wrap=True)
                logged_at = time.monotonic()

        dataset.progress.listener = show
        yield meter.on_partition

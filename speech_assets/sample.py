"""What every source yields, and what it means to be dropped."""

from typing import Any

import msgspec


class Drop(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why a sample is left out. A drop follows from the data and the recipe, never from the machine."""

    reason: str
    """A stable code, listed in `reasons.py`."""
    detail: str
    """One sentence for a person."""
    value: float | None = None
    limit: float | None = None
    setting: str | None = None
    """The recipe setting that would change the verdict, if one would."""


class Rejected(Exception):
    """Raised by a step that finds one sample unfit. The stage records the drop and goes on."""

    def __init__(self, drop: Drop) -> None:
        super().__init__(drop)
        self.drop = drop


class Blob(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where some bytes lie: a whole file, a byte range of one (a tar member), or a Parquet cell."""

    path: str
    """An absolute path or an fsspec URL."""
    offset: int | None = None
    size: int | None = None
    column: str | None = None
    row: int | None = None


class Audio(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A recording, or a stretch of one."""

    blob: Blob
    start_s: float = 0.0
    duration_s: float | None = None
    """None reads to the end."""
    channel: int | None = None
    """None mixes all channels down."""


class Sample(msgspec.Struct, omit_defaults=True):
    """One input. A source yields one for every line, file or member group, readable or not."""

    id: str
    """The corpus's own id. It never depends on where the corpus lies."""
    origin: str
    """Where a person finds it: `file:line`, `tar:member` or a file."""
    text: str = ""
    audio: Audio | None = None
    image: Blob | None = None
    speaker: str | None = None
    split: str | None = None
    """`train`, `validation` or `test` (or another name that the corpus uses); None if it has no splits."""
    unit: str | None = None
    """Samples of one unit stay side by side in one partition: the segments of a recording. None is the id."""
    extra: dict[str, Any] = {}
    """The corpus's other columns, as JSON values."""
    drop: Drop | None = None


class Archive(msgspec.Struct, frozen=True):
    """A file of many samples. The scan only lists it; the partition that it falls in reads it."""

    name: str
    """Its path within the corpus."""
    path: str
    weight: int = 256
    """How many clips it counts as towards `partition_size`."""
    beside: str | None = None
    """The stamp of another file that is read with it, so that a change to that is noticed too."""

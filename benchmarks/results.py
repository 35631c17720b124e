"""What a benchmark is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Options:
    corpus: Path
    """A folder of audio files, in any layout."""
    scale: float
    """Multiplies the size of each benchmark's input."""
    scratch: Path
    """An empty folder that is removed afterwards."""


@dataclass(frozen=True)
class Result:
    """One line of the table."""

    work: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    ratio: Literal["faster", "within", "share"] = "faster"
    """How ours over theirs reads: for rates, times `faster` or a `share`; for times, `within` so many."""
    peak_bytes: int | None = None
    note: str = ""
    """Such as how far the codes agree."""

"""How a ledger's kept and dropped inputs are spread over stages, speakers, durations and lengths."""

import itertools
import math
from typing import NamedTuple

from speech_assets.lineage.drops import STAGES, Tally, tally
from speech_assets.lineage.ledger import Ledger

MOST_BINS = 48


class Step(NamedTuple):
    """One stage of the funnel."""

    stage: str
    reached: int
    drops: list[Tally]

    @property
    def dropped(self) -> int:
        return sum(drop.samples for drop in self.drops)


class Histogram(NamedTuple):
    """Bin n starts at n times the width. The last bin also holds everything beyond it."""

    width: float
    kept: list[int]
    dropped: list[int]
    open_ended: bool


class Speaker(NamedTuple):
    name: str
    inputs: int
    dropped: int
    usual_reason: str


class Speakers(NamedTuple):
    total: int
    affected: int
    lost: int
    """Those of whom nothing is kept."""
    worst: list[Speaker]


def funnel(ledger: Ledger) -> tuple[list[Step], int]:
    """The stages that dropped something, in order, and how many inputs passed them all."""
    [(left,)] = ledger.db.execute(f"SELECT count(*) FROM {ledger.table}").fetchall()
    steps = []
    drops = sorted(tally(ledger, "reason IS NOT NULL"), key=lambda drop: STAGES.index(drop.stage))
    for stage, group in itertools.groupby(drops, lambda drop: drop.stage):
        steps.append(Step(stage, left, list(group)))
        left -= steps[-1].dropped
    return steps, left


def histogram(ledger: Ledger, column: str, reach: float = 0) -> Histogram | None:
    """It spans what is kept and `reach`, and half as much again for what is dropped."""
    [(most, most_kept)] = ledger.db.execute(
        f"SELECT max({column}), max({column}) FILTER (reason IS NULL) FROM {ledger.table}"
    ).fetchall()
    if not most:
        return None
    end = max(reach, min(most, 1.5 * max(most_kept or most, reach)))
    scale = 10 ** math.floor(math.log10(end / MOST_BINS))
    width = next(step * scale for step in (1, 2, 5, 10, 20) if step * scale * MOST_BINS > end)
    n_bins = int(end / width) + 1
    found = Histogram(width, [0] * n_bins, [0] * n_bins, most >= n_bins * width)
    for number, kept, dropped in ledger.db.execute(f"""
        SELECT least(floor({column} / {width}), {n_bins - 1})::INT, count(*) - count(reason), count(reason)
        FROM {ledger.table} WHERE {column} >= 0 GROUP BY 1
    """).fetchall():
        found.kept[number], found.dropped[number] = kept, dropped
    return found


def speakers(ledger: Ledger, listed: int) -> Speakers:
    """Who the drops fall on, the `listed` speakers with the most first."""
    ledger.db.execute(f"""
        CREATE OR REPLACE TABLE speakers AS
        SELECT speaker, sum(n) AS inputs, coalesce(sum(n) FILTER (reason IS NOT NULL), 0) AS dropped,
            arg_max(reason, (n, reason))
        FROM (SELECT speaker, reason, count(*) AS n FROM {ledger.table} GROUP BY ALL)
        WHERE speaker IS NOT NULL GROUP BY speaker
    """)
    [(total, affected, lost)] = ledger.db.execute(
        "SELECT count(*), count(*) FILTER (dropped > 0), count(*) FILTER (dropped = inputs) FROM speakers"
    ).fetchall()
    worst = ledger.db.execute(
        f"FROM speakers WHERE dropped > 0 ORDER BY dropped DESC, inputs, speaker LIMIT {listed}"
    ).fetchall()
    return Speakers(total, affected, lost, [Speaker(*row) for row in worst])

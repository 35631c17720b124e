"""The figures of a release, computed from its ledger. Sums are of integers, so they repeat exactly."""

from pathlib import Path
from typing import NamedTuple

import duckdb

from speech_assets.store import sql

HOURS = "coalesce(sum((duration_s * 1e6)::BIGINT) / 3.6e9, 0)"


class Count(NamedTuple):
    name: str
    samples: int
    hours: float


class Spread(NamedTuple):
    least: int | float
    """A count stays whole when it is read back from a receipt."""
    mean: float
    median: float
    p90: float
    most: int | float


class Overlap(NamedTuple):
    """How many distinct speakers, sentences and clips two splits both have."""

    first: str
    second: str
    speakers: int
    sentences: int
    clips: int


class Statistics(NamedTuple):
    placed: int
    synthetic: int
    """Kept samples whose speech was synthesized."""
    splits: list[Count]
    sources: list[Count]
    """Named by their position in the recipe."""
    drops: list[Count]
    duration_bands: list[Count]
    """Five seconds wide and named by their lower edge. The one from 20 s has no upper edge."""
    duration_s: Spread | None
    n_tokens: Spread | None
    overlap: list[Overlap]


def statistics(db: duckdb.DuckDBPyConnection, ledger: Path) -> Statistics:
    db.execute(f"""
        CREATE VIEW ledger AS FROM {sql.parquet(ledger)};
        CREATE VIEW kept AS FROM ledger WHERE reason IS NULL;
    """)

    def counts(name: str, table: str, order: str = "samples DESC, 1") -> list[Count]:
        columns = f"({name})::TEXT, count(*) AS samples, {HOURS}"
        query = f"SELECT {columns} FROM {table} GROUP BY 1 ORDER BY {order}"
        return [Count(*row) for row in db.execute(query).fetchall()]

    def spread(column: str) -> Spread | None:
        [row] = db.execute(f"""
            SELECT min({column}), sum(({column} * 1e6)::BIGINT) / count({column}) / 1e6,
                median({column}), quantile_cont({column}, 0.9), max({column}) FROM kept
        """).fetchall()
        return None if row[0] is None else Spread(*row)

    def shared(value: str) -> dict[tuple[str, str], int]:
        pairs = db.execute(f"""
            WITH seen AS (SELECT DISTINCT split, {value} AS value FROM kept)
            SELECT a.split, b.split, count(*) FROM seen a JOIN seen b USING (value)
            WHERE a.split < b.split GROUP BY ALL
        """).fetchall()
        return {(first, second): count for first, second, count in pairs}

    splits = counts("split", "kept")
    names = sorted(split.name for split in splits)
    sentence = r"nullif(trim(regexp_replace(lower(text), '[^\pL\pM\pN]+', ' ', 'g')), '')"
    overlaps = [shared(value) for value in ("speaker", sentence, "audio_hash") if len(names) > 1]
    band = "least(floor(duration_s / 5), 4)::INTEGER * 5"
    [(placed, synthetic)] = db.execute("SELECT count(file), count(voice) FROM kept").fetchall()
    return Statistics(
        placed,
        synthetic,
        splits,
        counts("source", "kept", "min(source)"),
        counts("reason", "ledger WHERE reason IS NOT NULL"),
        counts(band, "kept", "min(duration_s)"),
        spread("duration_s"),
        spread("n_tokens"),
        [
            Overlap(first, second, *(overlap.get((first, second), 0) for overlap in overlaps))
            for first in names
            for second in names
            if first < second
        ],
    )

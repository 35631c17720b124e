"""The dropped inputs of a ledger: chosen, counted and exported."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from speech_assets.errors import SpeechAssetsError
from speech_assets.lineage.ledger import Ledger
from speech_assets.lineage.statistics import HOURS
from speech_assets.reasons import REASONS
from speech_assets.registry import suggestion
from speech_assets.store import files
from speech_assets.store.sql import quote

STAGES = ("scan", "raw_audio", "encoded", "tokenized", "scored", "bucketed", "selected")
FORMULA = r"^[\s\x{FEFF}]*[=+\-@]|^[\t\r]"
"""The starts of a cell that a spreadsheet would run."""

Filters = Mapping[str, str | Iterable[str] | None]
"""For some of `reason`, `stage`, `speaker` and `partition`: the value wanted, or several."""


class Tally(NamedTuple):
    reason: str
    stage: str
    samples: int
    hours: float
    """Of those whose audio was measured."""


def dropped(ledger: Ledger, filters: Filters) -> str:
    """The SQL condition. A value that no input could have is an error, not an empty answer."""
    conditions = ["reason IS NOT NULL"]
    for column, wanted in filters.items():
        given = [wanted] if isinstance(wanted, str | int) else wanted or ()
        if values := [_known(ledger, column, str(value)) for value in given]:
            conditions.append(f'"{column}" IN ({", ".join(map(quote, values))})')
    return " AND ".join(conditions)


def _known(ledger: Ledger, column: str, value: str) -> str:
    codes = {"reason": tuple(REASONS), "stage": STAGES}.get(column, ())
    if value.lower() in codes:
        return value.lower()
    if ledger.db.execute(
        f'SELECT 1 FROM {ledger.table} WHERE "{column}" = {quote(value)} LIMIT 1'
    ).fetchall():
        return value
    advice = f"; {suggestion(value, codes)}" if codes else "."
    raise SpeechAssetsError(f"{ledger.title.capitalize()} has no {column} `{value}`{advice}")


def tally(ledger: Ledger, condition: str) -> list[Tally]:
    query = f"""
        SELECT reason, stage, count(*), {HOURS} FROM {ledger.table} WHERE {condition}
        GROUP BY reason, stage ORDER BY 3 DESC, 1, 2
    """
    return [Tally(*row) for row in ledger.db.execute(query).fetchall()]


def export(ledger: Ledger, condition: str, target: Path) -> int:
    """Writes CSV or Parquet, as the name says, and gives the number of rows."""
    kind, query = target.suffix.lower().lstrip("."), ledger.query(condition)
    if kind not in ("csv", "parquet"):
        raise SpeechAssetsError(f"{target} must end in .csv or .parquet.")
    if kind == "csv":
        columns = [
            f"""if(regexp_matches("{name}", {quote(FORMULA)}), '''' || "{name}", "{name}") AS "{name}\""""
            if column_type == "VARCHAR"
            else f'"{name}"'
            for name, column_type, *_ in ledger.db.execute(f"DESCRIBE {query}").fetchall()
        ]
        query = f"SELECT {', '.join(columns)} FROM ({query})"
    # Every cell is quoted, or a spreadsheet that splits at semicolons would start one inside a transcript.
    options = "FORMAT csv, FORCE_QUOTE *" if kind == "csv" else "FORMAT parquet"
    with files.draft(target.parent) as drafted:
        [(rows,)] = ledger.db.execute(f"COPY ({query}) TO {quote(drafted)} ({options})").fetchall()
        files.commit(drafted, target)
    return rows

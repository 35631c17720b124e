"""The samples and speakers that a recipe's exclusion file lists."""

from pathlib import Path

import duckdb
import pyarrow as pa

from speech_assets.formats.suites import CheckResult
from speech_assets.recipe import Recipe
from speech_assets.sources.exclusions import read_entries
from speech_assets.store import sql

CHECK = "opt_outs"
DESCRIPTION = (
    "Each entry of the exclusion file names a sample or a speaker of the corpus. This one only warns."
)
MARKS = ("'id:' || lower(id)", "'speaker:' || lower(speaker)")
LISTED = "(" + " OR ".join(f"{mark} IN (SELECT name FROM opt_outs)" for mark in MARKS) + ")"
"""SQL for a ledger's rows that have opted out, once `register` has been called."""


def register(db: duckdb.DuckDBPyConnection, recipe: Recipe) -> int:
    """Makes the table `opt_outs`, and counts the file's entries."""
    entries = read_entries(recipe.exclude) if recipe.exclude else {}
    origins = pa.array([origin for origin, names in entries.items() for _ in names], pa.string())
    names = pa.array([name for names in entries.values() for name in names], pa.string())
    db.register("opt_outs", pa.table({"origin": origins, "name": names}))
    return len(entries)


def check(recipe: Recipe, ledger: Path) -> CheckResult:
    """An entry that matches nothing may be mistyped, or its samples may have left the corpus."""
    if recipe.exclude is None:
        return CheckResult(CHECK, blocking=False)
    with sql.database(ledger) as db:
        n_entries = register(db, recipe)
        unmatched = db.execute(f"""
            WITH matched AS (
                SELECT unnest([{", ".join(MARKS)}]) AS name
                FROM {sql.parquet(ledger)} WHERE reason = 'excluded'
            )
            SELECT DISTINCT origin FROM opt_outs
            WHERE origin NOT IN (SELECT origin FROM opt_outs SEMI JOIN matched USING (name))
            ORDER BY length(origin), origin
        """).fetchall()
    findings = tuple(f"{origin} names no sample or speaker of the corpus" for (origin,) in unmatched[:20])
    return CheckResult(CHECK, n_entries, len(unmatched), findings=findings, blocking=False)

"""A ledger, opened for questions. It has one row an input, sorted by id."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import msgspec

from speech_assets.errors import SpeechAssetsError
from speech_assets.store import sql
from speech_assets.store.datasets import DatasetStore

ATTEMPT = "attempt"
"""Stands for a release's id, to name the ledger of a build that a gate stopped."""
VERDICT_FIRST = """
    id, CASE WHEN reason IS NULL THEN 'kept' ELSE 'dropped' END AS outcome,
    stage, reason, value, "limit", file, "row", detail, setting, origin,
    * EXCLUDE (id, stage, reason, value, "limit", file, "row", detail, setting, origin, speech_key)
"""
"""The columns of an answer."""
JSON_COLUMNS = ("audio", "image", "extra", "notes")

Account = dict[str, Any]
"""What became of one input: its row, with the columns that hold JSON parsed."""


class Ledger(NamedTuple):
    store: DatasetStore
    release: str
    db: duckdb.DuckDBPyConnection

    @property
    def path(self) -> Path:
        return self.store.attempt if self.release == ATTEMPT else self.store.ledger_path(self.release)

    @property
    def table(self) -> str:
        return sql.parquet(self.path)

    @property
    def title(self) -> str:
        return "the stopped build" if self.release == ATTEMPT else f"release {self.release}"

    def other(self, release: str | None) -> "Ledger":
        """Another of the dataset's ledgers, in the same database."""
        return _find(self.store, release, self.db)

    def query(self, condition: str) -> str:
        release = sql.quote(self.release)
        return f"SELECT {VERDICT_FIRST}, {release} AS release FROM {self.table} WHERE {condition}"

    def accounts(self, condition: str, limit: int | None = None) -> Iterator[Account]:
        """In the ledger's order. The database is busy until the last one has been read."""
        legend = None
        result = self.db.execute(self.query(condition) + ("" if limit is None else f" LIMIT {limit}"))
        names = [column[0] for column in result.description]
        while rows := result.fetchmany(2048):
            for account in (_account(dict(zip(names, row, strict=True))) for row in rows):
                if "buckets" in (account["notes"] or ()):
                    from speech_assets.lineage import axes

                    legend = legend or axes.read_legend(self.path)
                    account = axes.expand(account, legend)
                yield account


@contextmanager
def open_ledger(store: DatasetStore, release: str | None = None) -> Iterator[Ledger]:
    """The ledger of the release named, or else of the latest, or else of a build that a gate stopped."""
    with sql.database(store.folder) as db:
        db.execute("SET parquet_metadata_cache = true")  # a large ledger's footer takes longer than a look-up
        try:
            yield _find(store, release, db)
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            cause = str(error).splitlines()[0]
            raise SpeechAssetsError(f"A file of `{store.name}` cannot be read or written: {cause}") from None


def _find(store: DatasetStore, release: str | None, db: duckdb.DuckDBPyConnection) -> Ledger:
    stopped = release == ATTEMPT or (release is None and not store.latest() and store.attempt.exists())
    ledger = Ledger(store, ATTEMPT if stopped else store.find(release), db)
    if ledger.path.exists():
        return ledger
    if stopped:
        raise SpeechAssetsError(f"The last build of `{store.name}` was not stopped by a gate.")
    raise SpeechAssetsError(f"The ledger of {ledger.title}, {ledger.path}, has been removed.")


def _account(row: dict[str, Any]) -> Account:
    for name in JSON_COLUMNS:
        row[name] = row[name] and msgspec.json.decode(row[name])
    for name in ("value", "limit"):  # counts share these columns with measurements
        if row[name] is not None and row[name].is_integer():
            row[name] = int(row[name])
    return row

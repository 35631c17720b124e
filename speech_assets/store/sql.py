"""DuckDB over stored Parquet files."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import duckdb

from speech_assets.store.files import is_local

MEMORY_LIMIT = "1GB"
"""Past this DuckDB spills to the temporary folder, so that memory does not grow with the corpus."""
MOST_THREADS = 4
"""Each thread needs its own share of that memory."""
_QUIET = "SET enable_progress_bar = false"


@contextmanager
def database(near: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """A scratch database that can read files on the same store as `near`."""
    with tempfile.TemporaryDirectory(prefix="speech-assets-") as scratch:
        config: dict[str, Any] = {
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": scratch,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        with closing(duckdb.connect(config=config)) as db:
            db.execute(f"SET threads = least(current_setting('threads'), {MOST_THREADS})")
            db.execute(_QUIET)
            if not is_local(near):
                db.register_filesystem(cast(Any, near).fs)
            yield db


def another(db: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """A connection to the same tables, for another thread."""
    return db.cursor().execute(_QUIET)


def quote(text: object) -> str:
    """A string literal. Views take no parameters, and passing one makes DuckDB import pandas."""
    return "'" + str(text).replace("\0", "").replace("'", "''") + "'"


def parquet(*paths: Path) -> str:
    """The table of these files' rows. A path is never taken for a pattern or for Hive partitions."""
    return f"read_parquet([{', '.join(map(pattern, paths))}], hive_partitioning = false)"


def pattern(path: Path) -> str:
    """The literal that matches this path alone."""
    return quote(str(path).translate(str.maketrans({"*": "[*]", "?": "[?]", "[": "[[]"})))


def records(db: duckdb.DuckDBPyConnection, query: str) -> list[dict[str, Any]]:
    result = db.execute(query)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

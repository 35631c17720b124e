"""The error that stops a run, and a sentence for each fault of the machine or the network."""

import contextlib
import errno
import re
from collections.abc import Iterator


class SpeechAssetsError(Exception):
    """A fault that the user can mend. Its message names the cause and the place, and needs no traceback."""


EXPLAINED = (SpeechAssetsError, OSError, MemoryError)
"""The errors that `explain` has a sentence for. Any other is a bug, and keeps its traceback."""

_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|cannot allocate memory|bad_alloc", re.IGNORECASE
)
_NO_SPACE = re.compile(r"no space left|disk is full|disk quota exceeded", re.IGNORECASE)
_OUTSIDE_FAULTS = {
    "botocore.BotoCoreError": "The object store",
    "botocore.ClientError": "The object store",
    "aiohttp.ClientError": "A request",
    "httpx.TransportError": "A request",
    "httpx2.TransportError": "A request",
    "duckdb.IOException": "DuckDB",
    "sqlite3.OperationalError": "SQLite",
    "psycopg2.OperationalError": "Postgres",
    "dagster_postgres.DagsterPostgresException": "Postgres",
    "sqlalchemy.OperationalError": "Dagster's database",
    "redis.RedisError": "Redis",
    "kombu.OperationalError": "Redis",
}
"""Libraries' errors that are no `OSError`, by name, since importing them all would take seconds."""
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|(?<=://)([^\s?]*)\?[^\s'\"]*")


def source_changed(path: str) -> SpeechAssetsError:
    return SpeechAssetsError(f"{path} changed during the build; build again to take it as it is now.")


def explain(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Finished work is kept: build again with fewer `workers`."
    if isinstance(error, OSError) and error.strerror:
        place = f": {error.filename}" if error.filename else ""
        return redact(f"{error.strerror.rstrip('.')}{place}. Finished work is kept.")
    return redact(str(error))


def redact(text: str) -> str:
    """The text without the passwords and queries of its URLs, which is where tokens and signatures go."""
    return _URL_SECRETS.sub(lambda found: found[1] or "", text)


def out_of_memory(error: BaseException) -> bool:
    """torch, ONNX Runtime and DuckDB each have their own way to say so."""
    if isinstance(error, MemoryError):
        return True
    return not isinstance(error, SpeechAssetsError) and _NO_MEMORY.search(str(error)[:500]) is not None


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    """Turns a library's report of a full disk, no memory or a dead server into one of `EXPLAINED`."""
    try:
        yield
    except EXPLAINED:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        names = (f"{k.__module__.partition('.')[0].lstrip('_')}.{k.__name__}" for k in type(error).__mro__)
        part = next((_OUTSIDE_FAULTS[name] for name in names if name in _OUTSIDE_FAULTS), None)
        if out_of_memory(error):
            raise MemoryError from error
        if _NO_SPACE.search(first_line):
            raise OSError(errno.ENOSPC, f"No space left on device ({first_line})") from error
        if part:
            raise OSError(errno.EIO, f"{part} failed: {first_line or type(error).__name__}") from error
        raise

"""The one table reader: CSV, TSV, JSON Lines, JSON arrays and Parquet, gzipped or not."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from speech_assets.blobs import open_file
from speech_assets.errors import SpeechAssetsError
from speech_assets.sources.delimited import Dialect, read_delimited
from speech_assets.sources.lines import NOT_UTF8, is_text, open_text, read_lines
from speech_assets.sources.listing import suffix
from speech_assets.sources.rows import MAX_NESTING, Columns, Row

MAX_JSON_ARRAY_CHARS = 1 << 28
MAX_ROW_GROUP_BYTES = 16 << 30
"""A worker holds a row group's audio whole."""
JSON_ENDINGS = tuple(f".{name}{gz}" for name in ("jsonl", "json", "ndjson") for gz in ("", ".gz"))
TABLE_ENDINGS = (*JSON_ENDINGS, ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
SPREADSHEET_ENDINGS = (".xlsx", ".xls", ".ods", ".numbers")
_SURVEYED_RECORDS = 100


class DamagedTable(SpeechAssetsError):
    """A Parquet file that cannot be read any further."""


def read_table(path: str, columns: Columns, dialect: Dialect = Dialect()) -> Iterator[Row]:  # noqa: B008
    """One `Row` for every record, parsable or not, in bounded memory.

    Raises `SpeechAssetsError` if the file is not a table, is past a limit, or lacks a required column.
    """
    if suffix(path) == "parquet":
        return _read_parquet(path, columns)
    if path.lower().endswith(SPREADSHEET_ENDINGS):
        raise SpeechAssetsError(f"{path} is a spreadsheet; save it as CSV in UTF-8.")
    with open_text(path) as file:
        start = "".join(file.read(4096).split())[:2]
    if start in ("[{", "[]"):
        return _surveyed(path, columns, _json_array(path))
    if start == '{"' or path.lower().endswith(JSON_ENDINGS):
        return _surveyed(path, columns, _json_lines(path))
    return read_delimited(path, columns, dialect)


def parse_json(origin: str, text: str) -> Any:
    """The value that the text spells, or a `Row` that says why it spells none."""
    if not is_text(text):
        return Row(origin, problem=NOT_UTF8, content=text)
    try:
        return json.loads(text)
    except RecursionError:
        return Row(origin, problem=f"The record is nested more than {MAX_NESTING} deep.", content=text)
    except ValueError as error:
        return Row(origin, problem=f"The text is not JSON: {error}.", content=text)


def json_row(origin: str, data: bytes, columns: Columns) -> Row:
    """The row for a file that holds one JSON object."""
    record = parse_json(origin, data.decode("utf-8-sig", "surrogateescape"))
    return record if isinstance(record, Row) else columns.row(origin, record)


@contextmanager
def open_parquet(path: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with open_file(path) as file:
            table = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            if any(group.total_byte_size > MAX_ROW_GROUP_BYTES for group in groups):
                limit = f"the limit of {MAX_ROW_GROUP_BYTES:,} bytes"
                raise SpeechAssetsError(f"{path} has a row group over {limit}; save it with smaller ones.")
            yield table
    except FileNotFoundError:
        raise SpeechAssetsError(f"There is no file at {path}.") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        # Arrow reports bad bytes as a bare OSError; one from the system has a number.
        from_system = isinstance(error, OSError) and (error.errno or type(error) is not OSError)
        if from_system or isinstance(error, MemoryError):
            raise
        raise DamagedTable(f"{path} is not a whole Parquet file: {str(error).splitlines()[0]}") from None


def _read_parquet(path: str, columns: Columns) -> Iterator[Row]:
    with open_parquet(path) as table:
        columns.check(path, table.schema_arrow.names)
        # Batches are small, since a cell may hold audio, and damage to one row group spares those before it.
        batches = chain.from_iterable(
            table.iter_batches(64, [group], use_threads=False) for group in range(table.num_row_groups)
        )
        for index, record in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches)):
            yield columns.row(f"{path}:row {index}", record)


def _json_lines(path: str) -> Iterator[tuple[str, Any]]:
    for number, line in read_lines(path):
        if line := line.lstrip("\ufeff").strip():
            yield f"{path}:{number}", parse_json(f"{path}:{number}", line)


def _json_array(path: str) -> Iterator[tuple[str, Any]]:
    with open_text(path) as file:
        text = file.read(MAX_JSON_ARRAY_CHARS + 1)
    if len(text) > MAX_JSON_ARRAY_CHARS:
        limit = f"{MAX_JSON_ARRAY_CHARS:,} characters"
        raise SpeechAssetsError(f"{path} is a JSON array of more than {limit}; save it as JSON Lines.")
    if isinstance(records := parse_json(path, text), Row):
        raise SpeechAssetsError(f"{path} cannot be read. {records.problem}")
    for index, record in enumerate(records):
        yield f"{path}:item {index}", record


def _surveyed(path: str, columns: Columns, records: Iterator[tuple[str, Any]]) -> Iterator[Row]:
    """JSON has no header, so the names in the first records stand for one."""
    first = list(islice(records, _SURVEYED_RECORDS))
    names = dict.fromkeys(name for _, record in first if isinstance(record, dict) for name in record)
    if first and not names:
        raise SpeechAssetsError(f"{path} is not JSON Lines: each line must be one whole JSON object.")
    if first:
        columns.check(path, list(names))
    for origin, record in chain(first, records):
        yield record if isinstance(record, Row) else columns.row(origin, record)

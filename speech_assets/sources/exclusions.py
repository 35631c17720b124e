"""The exclusion file: the sample ids and speakers that have opted out.

An entry that is misread leaves someone's voice in a release, or takes out someone else's. So each is taken in
every likely spelling, and a file that could be read in two ways is refused.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from speech_assets.errors import SpeechAssetsError
from speech_assets.sources.delimited import SEPARATORS
from speech_assets.sources.fields import AUDIO_NAMES, NAMES
from speech_assets.sources.lines import NOT_UTF8, is_text, read_lines
from speech_assets.sources.listing import AUDIO_SUFFIXES, stem, suffix
from speech_assets.sources.rows import Columns
from speech_assets.sources.tables import JSON_ENDINGS, SPREADSHEET_ENDINGS, read_table

Kind = Literal["id", "speaker"]

MOST_ENTRIES = 1_000_000
LONGEST_LINE = 100_000
COLUMNS = Columns(
    {
        "id": (*NAMES["id"], "ids", "sample"),
        "file": (*AUDIO_NAMES, "file", "file_name", "path"),
        "speaker": (*NAMES["speaker"], "speakers"),
    }
)
_COMMENT = re.compile(r"^#(?![,;|\t])")
_REMARK = re.compile(r"\s#.*")
_RECORDS = (*JSON_ENDINGS, ".parquet", *SPREADSHEET_ENDINGS)


def mark(kind: Kind, name: str) -> str:
    """How an id or a speaker stands among the entries."""
    return f"{kind}:{name.lower()}"


def read_entries(path: str) -> dict[str, tuple[str, ...]]:
    """Where each entry stands, with the marks of what it may mean."""
    entries: dict[str, tuple[str, ...]] = {}
    for origin, marks in _records(path) if path.lower().endswith(_RECORDS) else _lines(path):
        entries[origin] = tuple(dict.fromkeys(marks))
        if len(entries) > MOST_ENTRIES:
            raise SpeechAssetsError(f"{path} has more than the limit of {MOST_ENTRIES:,} entries.")
    return entries


def _marks(kinds: Iterable[Kind], names: Iterable[Any]) -> list[str]:
    spellings = []
    for name in filter(None, (str(name).strip() for name in names)):
        spellings += [name, re.sub(r"^(\d+)\.0$", r"\1", name)]  # as a data frame with gaps writes a number
        if suffix(name) in AUDIO_SUFFIXES:  # an id is its file's name, perhaps with some of its folders
            parts = stem(name.replace("\\", "/")).split("/")
            spellings += ["/".join(parts[start:]) for start in range(len(parts))]
    return [mark(kind, spelling) for kind in kinds for spelling in spellings]


def _row(origin: str, fields: Mapping[str, Any]) -> list[str]:
    def given(*roles: str) -> list[Any]:
        cells = [fields.get(role) for role in roles]
        values = (value for cell in cells for value in (cell if isinstance(cell, list) else [cell]))
        return [value for value in values if value is not None and value == value]  # NaN is a gap

    ids, speakers = _marks(["id"], given("id", "file")), _marks(["speaker"], given("speaker"))
    if ids and speakers:
        raise SpeechAssetsError(
            f"{origin} names both a sample and a speaker, so it is unclear whether one sample opts out or "
            "all of the speaker's. Fill in one of the two, or rename the column that is not meant."
        )
    if not (ids or speakers):
        raise SpeechAssetsError(f"{origin} names no `id` or `speaker` to exclude.")
    return ids or speakers


def _records(path: str) -> Iterator[tuple[str, list[str]]]:
    return ((row.origin, _row(row.origin, row.fields)) for row in read_table(path, COLUMNS))


def _lines(path: str) -> Iterator[tuple[str, list[str]]]:
    """A plain list, or a table if the first line with several cells is a header."""
    lines, listed = _filled_lines(path), False
    for origin, line in lines:
        separator = max(SEPARATORS, key=lambda one: len(_cells(line, one)))
        header = _cells(line, separator)
        if len(header) > 1 and not listed and (roles := COLUMNS.roles(header)):
            for place, text in lines:
                if (cells := _cells(text, separator)) != header:
                    yield place, _row(place, _fields(place, header, roles, cells))
            return
        names = list(filter(None, _cells(_REMARK.sub("", line), separator)))
        if len(names) > 1 and listed:
            raise SpeechAssetsError(
                f"{origin} is the second line with several cells, so the file is a table. Start it with a "
                "header that names an `id` or a `speaker` column."
            )
        listed |= len(names) > 1
        if not COLUMNS.roles([line]):
            yield origin, _marks(["id", "speaker"], [line, *names])


def _fields(origin: str, header: list[str], roles: Mapping[str, str], cells: list[str]) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise SpeechAssetsError(f"{origin} has {len(cells)} cells for {len(header)} columns.")
    return {roles[name]: cell for name, cell in zip(header, cells, strict=False) if name in roles}


def _filled_lines(path: str) -> Iterator[tuple[str, str]]:
    for number, line in read_lines(path):
        if not is_text(line) or len(line) > LONGEST_LINE:
            problem = f"It is longer than {LONGEST_LINE:,} characters." if is_text(line) else NOT_UTF8
            raise SpeechAssetsError(f"{path}:{number} cannot be read. {problem}")
        line = line.strip("\ufeff \xa0")
        if line.strip(f'{SEPARATORS} "') and not _COMMENT.match(line):
            yield f"{path}:{number}", line


def _cells(line: str, separator: str) -> list[str]:
    if separator not in line and '"' not in line:
        return [line]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]

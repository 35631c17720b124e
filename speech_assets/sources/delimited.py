"""CSV, TSV and their like. A line that cannot be parsed is one bad row, and never swallows the next."""

import csv
import functools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from speech_assets.errors import SpeechAssetsError
from speech_assets.sources.lines import NOT_UTF8, is_text, read_lines
from speech_assets.sources.rows import Columns, Row, cell_value, column_key

SEPARATORS = "\t,;|"
MAX_TITLE_LINES = 20
MAX_CELL_LINES = 32

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_CONTENT = re.compile(r'[^\s,;|"\x1a]')
_PROSE_SAFE = "\t|"  # prose holds neither, so files that use them often leave quotes bare
_Line = tuple[int, str]


class Dialect(NamedTuple):
    """What a layout knows of its tables."""

    header: Sequence[str] = ()
    """The columns of a file that has no header."""
    separator: str = "\t"
    """The separator of a file that has no header."""
    quotes: bool = True
    """False if quotes are part of the text, unless the file shows that it was saved as CSV."""
    multiline: bool = True
    """Whether a quoted cell may hold line breaks."""


def read_delimited(path: str, columns: Columns, dialect: Dialect) -> Iterator[Row]:
    lines = ((number, line.lstrip("\ufeff")) for number, line in read_lines(path))
    filled = (entry for entry in lines if _CONTENT.search(entry[1]))
    top = list(islice(filled, MAX_TITLE_LINES + 1))
    n_above, separator, header = _find_header(path, [line for _, line in top], columns, dialect)
    parser = _Parser(path, header, separator, columns, dialect)
    rest = chain(top[n_above:], filled)
    ahead: deque[_Line] = deque()
    while entry := (ahead.popleft() if ahead else next(rest, None)):
        number, line = entry
        if dialect.multiline and '"' in line and parser.is_open(line):
            ahead.extend(islice(rest, MAX_CELL_LINES - 1 - len(ahead)))
            line = parser.join(line, ahead)
        if row := parser.row(f"{path}:{number}", line):
            yield row


def _find_header(path: str, top: list[str], columns: Columns, dialect: Dialect) -> tuple[int, str, list[str]]:
    """How many lines precede the data, the separator and the column names."""
    nearest: tuple[tuple[int, int], list[str]] = ((0, 0), [])
    for index, line in enumerate(top):
        readings = [(separator, _header(line, separator)) for separator in SEPARATORS]
        for separator, header in sorted(readings, key=lambda reading: -len(reading[1])):
            roles = columns.roles(header)
            if not columns.lacking(header) and (roles or not columns.names):
                columns.check(path, header)
                if not is_text(line):
                    raise SpeechAssetsError(f"The header of {path} is not UTF-8 text; save it as UTF-8.")
                keys = [column_key(name) for name in header]
                if twice := [name for name in roles if keys.count(column_key(name)) > 1]:
                    raise SpeechAssetsError(f"{path} has two columns named `{twice[0]}`.")
                return index + 1, separator, header
            if (likeness := (len(roles), min(len(header), 2))) > nearest[0]:
                nearest = likeness, header
    if not top:
        raise SpeechAssetsError(f"{path} is empty.")
    if not dialect.header:
        columns.check(path, nearest[1])
    separator = dialect.separator
    if not any(separator in line for line in top):  # a spreadsheet saved it with its own
        fitting = (one for one in SEPARATORS if len(_header(top[-1], one)) == len(dialect.header))
        separator = next(fitting, separator)
    return 0, separator, list(dialect.header)


def _header(line: str, separator: str) -> list[str]:
    names = [name.strip() for name in _strict(line, separator) or line.split(separator)]
    while names and not names[-1]:
        names.pop()
    return names


@functools.lru_cache(maxsize=1)  # a line is asked about several times running
def _strict(line: str, separator: str) -> list[str] | None:
    try:
        return next(csv.reader([line.rstrip(" ")], delimiter=separator, strict=True, skipinitialspace=True))
    except (csv.Error, StopIteration):
        return None


def _unquoted(cell: str) -> str:
    match = _QUOTED.fullmatch(cell.strip())
    return match[1].replace('""', '"') if match else cell


class _Parser:
    def __init__(self, path: str, header: list[str], separator: str, columns: Columns, dialect: Dialect):
        self.header = header
        self.separator = separator
        self.quotes = dialect.quotes or separator != dialect.separator
        roles = columns.roles(header)
        self.fields = [(index, roles[name]) for index, name in enumerate(header) if name in roles]
        self.others = [(index, name) for index, name in enumerate(header) if name and name not in roles]
        self.n_required = 1 + max((i for i, role in self.fields if role in columns.required), default=0)

    def is_open(self, line: str) -> bool:
        """Whether the line ends inside a quoted cell."""
        return _strict(line, self.separator) is None and _strict(line + '"', self.separator) is not None

    def join(self, line: str, ahead: deque[_Line]) -> str:
        """An open line with the rest of its row, taken off `ahead`; or alone, if its quote is stray."""
        n_separators = len(self.header) - 1
        joined = line
        for n_taken, (_, following) in enumerate(ahead, 1):
            if min(line.count(self.separator), following.count(self.separator)) >= n_separators:
                break  # each could be a row by itself
            joined += "\n" + following
            if not self.is_open(joined):
                if len(_strict(joined, self.separator) or ()) != len(self.header):
                    break
                for _ in range(n_taken):
                    ahead.popleft()
                return joined
        return line

    def row(self, origin: str, line: str) -> Row | None:
        """None for a repeat of the header, as in files that were joined."""
        cells = [cell.strip() for cell in self._cells(line)]
        width = len(self.header)
        if cells[:width] == self.header:
            return None
        if not is_text(line):
            problem = NOT_UTF8
        elif len(cells) < self.n_required or any(cells[width:]):
            problem = f"Split at {self.separator!r}, the line has {len(cells)} cells for {width} columns."
        elif self.separator not in _PROSE_SAFE and '"' in line and self.is_open(line):
            problem = "The line opens a quote and does not close it."
        else:
            cells += [""] * (width - len(cells))
            values = ((name, cell_value(cells[i], self.separator)) for i, name in self.others if cells[i])
            extra = {name: value for name, value in values if value is not None}
            return Row(origin, {role: cells[i] for i, role in self.fields}, extra, separator=self.separator)
        return Row(origin, problem=problem, content=line)

    def _cells(self, line: str) -> list[str]:
        bare = line.split(self.separator)
        if '"' not in line or not (self.quotes or line[0] == '"'):
            return bare
        if self.separator in _PROSE_SAFE and len(bare) == len(self.header):
            return [_unquoted(cell) for cell in bare]
        # Spaces between a closing quote and the separator are as people type, but not CSV.
        tidy = line.replace(f'" {self.separator}', f'"{self.separator}')
        cells = _strict(line, self.separator) or _strict(tidy, self.separator)
        return cells or [_unquoted(cell) for cell in bare]

"""The exclusion file: the sample ids and speakers that have opted out.

An entry that is misread leaves someone's voice in a release, so each is taken in every likely spelling.
"""

import csv
import re
from collections.abc import Iterator

from speech_assets.errors import SpeechAssetsError
from speech_assets.sources.fields import NAMES
from speech_assets.sources.lines import NOT_UTF8, is_text, read_lines
from speech_assets.sources.listing import AUDIO_SUFFIXES, base_name, stem, suffix
from speech_assets.sources.tables import JSON_ENDINGS, Columns, read_table

MOST_ENTRIES = 1_000_000
LONGEST_LINE = 100_000
COLUMNS = Columns({"id": (*NAMES["id"], "ids", "sample"), "speaker": (*NAMES["speaker"], "speakers")})
_COMMENT = re.compile(r"(^|\s)#.*")
_RECORDS = (*JSON_ENDINGS, ".parquet", ".xlsx", ".xls", ".ods", ".numbers")


def read_entries(path: str) -> dict[str, set[str]]:
    """Where each entry stands, with the ids or speakers that it may mean, in lower case."""
    entries: dict[str, set[str]] = {}
    for origin, names in _records(path) if path.lower().endswith(_RECORDS) else _lines(path):
        names += [stem(base_name(n.replace("\\", "/"))) for n in names if suffix(n) in AUDIO_SUFFIXES]
        if spellings := {name.lower() for name in names if name}:
            entries[origin] = spellings
        if len(entries) > MOST_ENTRIES:
            raise SpeechAssetsError(f"{path} has more than the limit of {MOST_ENTRIES:,} entries.")
    return entries


def _records(path: str) -> Iterator[tuple[str, list[str]]]:
    for row in read_table(path, COLUMNS):
        if row.problem or not row.fields:
            raise SpeechAssetsError(f"{row.origin} names no `id` or `speaker` to exclude.")
        yield row.origin, [str(value).strip() for value in row.fields.values() if value is not None]


def _lines(path: str) -> Iterator[tuple[str, list[str]]]:
    """Every cell counts, until a header says which columns do."""
    columns: list[int] = []
    for number, whole in read_lines(path):
        if not is_text(whole) or len(whole) > LONGEST_LINE:
            problem = f"It is longer than {LONGEST_LINE:,} characters." if is_text(whole) else NOT_UTF8
            raise SpeechAssetsError(f"{path}:{number} cannot be read. {problem}")
        whole = whole.strip("\ufeff \xa0")
        line = _COMMENT.sub("", whole)
        [cells] = csv.reader([re.sub(r"[;\t|]", ",", line)], skipinitialspace=True)
        cells = [cell.strip() for cell in cells]
        if roles := COLUMNS.roles(cells):
            columns = [cells.index(name) for name in roles] if len(cells) > 1 else []
        elif columns and len(cells) > 1:
            yield f"{path}:{number}", [cells[column] for column in columns if column < len(cells)]
        elif any(cells):
            yield f"{path}:{number}", [whole.strip(), *cells]

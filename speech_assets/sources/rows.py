"""A record of any table, with its columns told apart by name."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Drop, Rejected
from speech_assets.sources.lines import is_text

MAX_COLUMNS = 4096
MAX_NESTING = 32

_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d{0,17})(\.\d*)?|(\.\d+))([eE][+-]?\d{1,2})?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_WORDS = {"true": True, "false": False, "nan": None}


def malformed(problem: str) -> Rejected:
    return Rejected(Drop("bad_row", problem))


def column_key(name: str) -> str:
    """A column's name without its case, spacing or punctuation: `Speaker ID` is `speaker_id`."""
    return re.sub(r"[\W_]+", "", name).casefold()


class Row(msgspec.Struct):
    """One record. If it has a `problem`, it could not be parsed and holds only its `content`."""

    origin: str
    fields: dict[str, Any] = {}
    """The values of the columns that were asked for, by role, as the file has them."""
    extra: dict[str, Any] = {}
    """The other columns' values as JSON, under their own names. Empty cells are left out."""
    problem: str | None = None
    content: str = ""
    separator: str | None = None

    def text(self, role: str) -> str | None:
        """A field as stripped text, or None if it is absent. Raises `Rejected` if it is not text."""
        value = self.fields.get(role)
        if value is None:
            return None
        if type(value) is str and value.isascii():
            return value.strip()
        if isinstance(value, float):  # a data frame with gaps holds whole numbers so
            return None if math.isnan(value) else str(value).removesuffix(".0")
        if not isinstance(value, str | int) or not is_text(str(value)):
            raise malformed(f"The row's {role} is not text.")
        return str(value).strip()

    def number(self, role: str) -> float | None:
        """A field as a number, or None if it is empty. Raises `Rejected` if it is anything else."""
        if not (text := self.text(role)):
            return None
        value = cell_value(re.sub(r"^0+(?=\d)", "", text), self.separator)
        if isinstance(value, str | bool):
            raise malformed(f"The row's {role}, `{text[:40]}`, is not a plain number such as 1234.5.")
        return value


class Columns:
    """The roles that a reader looks for, each with the column names that can fill it, best first."""

    def __init__(self, names: Mapping[str, Sequence[str]], required: Iterable[str] = ()) -> None:
        self.names = names
        self.required = tuple(required)
        self._keys = {role: [column_key(name) for name in choices] for role, choices in names.items()}
        self._last: tuple[tuple[str, ...], dict[str, str]] = ((), {})

    def renamed(self, chosen: Mapping[Any, str | None]) -> "Columns":
        """With the user's names for some roles. A column that is named must exist; None leaves a role out."""
        named = {role: name for role, name in chosen.items() if name}
        taken = {column_key(name) for name in named.values()}
        names = {
            role: [named[role]] if role in named else [n for n in choices if column_key(n) not in taken]
            for role, choices in self.names.items()
            if role in named or role in self.required or role not in chosen
        }
        return Columns(names, dict.fromkeys([*self.required, *named]))

    def roles(self, header: Iterable[str]) -> dict[str, str]:
        """Each column that fills a role, with that role."""
        header, (last_header, roles) = tuple(header), self._last
        if header != last_header:
            by_key = {column_key(name): name for name in reversed(header)}
            roles = {}
            for role, keys in self._keys.items():
                if name := next((by_key[key] for key in keys if key in by_key), None):
                    roles.setdefault(name, role)
            self._last = header, roles
        return roles

    def lacking(self, header: Iterable[str]) -> list[str]:
        found = self.roles(header).values()
        return [role for role in self.required if role not in found]

    def check(self, path: str, header: Sequence[str]) -> None:
        if len(header) > MAX_COLUMNS:
            raise SpeechAssetsError(f"{path} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}.")
        if lacking := self.lacking(header):
            wanted = " or ".join(f"`{name}`" for name in self.names[lacking[0]][:4] or lacking[:1])
            found = ", ".join(f"`{ascii(n)[1:-1] if not n.isprintable() else n:.40}`" for n in header[:40])
            raise SpeechAssetsError(
                f"{path} has no {lacking[0]} column (named {wanted}); its columns are {found or 'none'}."
            )

    def row(self, origin: str, record: Any) -> Row:
        """The row for a record of JSON or Parquet."""
        try:
            if not isinstance(record, dict):
                raise malformed("The record is not a JSON object.")
            if len(record) > MAX_COLUMNS:
                raise malformed(f"The record has more than {MAX_COLUMNS:,} fields.")
            roles = self.roles(record)
            extra = {}
            if len(roles) < len(record):
                others = _json_value({name: value for name, value in record.items() if name not in roles})
                extra = {name: value for name, value in others.items() if value not in (None, "")}
        except Rejected as rejected:
            return Row(origin, problem=rejected.drop.detail, content=repr(record))
        return Row(origin, {role: record[name] for name, role in roles.items()}, extra)


def cell_value(cell: str, separator: str | None) -> Any:
    """A cell as the number or truth value that it spells. `007` and an ambiguous `1,234` stay text."""
    spelling = cell.replace("−", "-")
    if "," in spelling and (separator == ";" or not _THOUSANDS.fullmatch(spelling)):
        spelling = spelling.replace(",", ".")
    if match := _NUMBER.fullmatch(spelling):
        return float(spelling) if match.lastindex else int(spelling)
    return _WORDS.get(cell.lower(), cell)


def _json_value(value: Any, depth: int = 0) -> Any:
    """A value as strict JSON holds it. NaN and binary data become null."""
    if isinstance(value, str):
        if not is_text(value):
            raise malformed("The record holds text that is not valid Unicode.")
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, int):
        return value if abs(value) < 1 << 63 else str(value)
    if value is None or isinstance(value, bytes):
        return None
    if depth > MAX_NESTING:
        raise malformed(f"The record is nested more than {MAX_NESTING} deep.")
    if isinstance(value, dict):
        return {_json_value(name): _json_value(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item, depth + 1) for item in value]
    return str(value)  # dates and times

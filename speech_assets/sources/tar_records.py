"""Reads the `.json` members of one tar of latents, at the rate that tens of millions of them need."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from speech_assets.sources import scores
from speech_assets.sources.members import Group
from speech_assets.sources.rows import Columns, Row

USUAL_BYTES = 1 << 16
_NOT_STRICT = msgspec.DecodeError, UnicodeDecodeError, RecursionError


class Records:
    """Gives what `Group.row` would, several times faster on JSON that is strict.

    A tar's records nearly always have the same keys. So the first whose keys all have roles sets a decoder
    that knows them, and that makes no dictionary of the scores. It could not keep other columns in order.
    """

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._decode: Callable[[bytes], Any] | None = None

    def row(self, group: Group) -> Row:
        if "json" not in group.members:
            return Row(group.origin)
        content = group.read("json", USUAL_BYTES)
        if self._decode:
            try:
                return Row(group.origin, msgspec.structs.asdict(self._decode(content)))
            except _NOT_STRICT:
                pass
        try:
            record = msgspec.json.decode(content)
        except _NOT_STRICT:  # long, broken, or with a NaN
            return group.row(self.columns)
        row = self.columns.row(group.origin, record)
        if self._decode is None and row.fields and len(row.fields) == len(record):
            self._learn(record)
        return row

    def _learn(self, record: dict[str, Any]) -> None:
        names = {role: name for name, role in self.columns.roles(record).items()}
        types: dict[str, Any] = dict.fromkeys(names, Any)
        if scores.FIELD in names:
            types[scores.FIELD] = scores.type_of(record[names[scores.FIELD]])
        with suppress(ValueError):  # a name that JSON has to escape
            kind = msgspec.defstruct(
                "Record", types.items(), rename=names, forbid_unknown_fields=True, gc=False
            )
            self._decode = msgspec.json.Decoder(kind).decode

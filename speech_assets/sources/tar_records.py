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
_NO_ROLES = Columns({})


class Records:
    """Gives what `Group.row` would. A tar's records nearly always have the same keys, so the first sound one
    sets a decoder that knows them, and that makes no dictionary of the scores.
    """

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._decode: Callable[[bytes], Any] | None = None
        self._others: dict[str, str] | None = None
        """The decoder's name for each column that has no role."""

    def row(self, group: Group) -> Row:
        if "json" not in group.members:
            return Row(group.origin)
        content = group.read("json", USUAL_BYTES)
        if self._decode:
            try:
                fields = msgspec.structs.asdict(self._decode(content))
            except _NOT_STRICT:
                pass
            else:
                if not self._others:
                    return Row(group.origin, fields)
                others = {name: fields.pop(field) for name, field in self._others.items()}
                if not (row := _NO_ROLES.row(group.origin, others)).problem:
                    return Row(group.origin, fields, row.extra)
        try:
            record = msgspec.json.decode(content)
        except _NOT_STRICT:  # long, broken, or with a NaN
            return group.row(self.columns)
        row = self.columns.row(group.origin, record)
        if self._others is None and not row.problem:
            self._learn(record)
        return row

    def _learn(self, record: dict[str, Any]) -> None:
        roles = self.columns.roles(record)
        self._others = {name: f"other_{n}" for n, name in enumerate(record) if name not in roles}
        names = {field: name for name, field in (roles | self._others).items()}
        fields = [
            (f, scores.type_of(record[name]) if f == scores.FIELD else Any) for f, name in names.items()
        ]
        with suppress(ValueError):  # a name that JSON has to escape
            kind = msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=True, gc=False)
            self._decode = msgspec.json.Decoder(kind).decode

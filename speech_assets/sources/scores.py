"""Scores as corpora and tables give them. A sample's are 59 floats in the order of `SCORES`."""

import math
import operator
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Rejected
from speech_assets.scoring.names import FOLDERS, SCORES
from speech_assets.sources.fields import NAMES
from speech_assets.sources.rows import Columns, Row, malformed
from speech_assets.sources.tables import parse_json, read_table

FIELD = "annotation_scores"
PACKED = struct.Struct(f"<{len(SCORES)}d")
"""How stages hold a sample's scores. One that is absent is NaN."""

_SPELLINGS = {name: (name, FOLDERS.get(name, name)) for name in SCORES}
_NESTED = Columns(_SPELLINGS)
_TABLE = Columns(
    {"id": (*NAMES["id"], "key"), "caption": ("caption",), FIELD: (FIELD, "scores"), **_SPELLINGS}, ["id"]
)
_in_order = operator.itemgetter(*SCORES)
_FIELDS = {f"score_{number}": name for number, name in enumerate(SCORES)}
_Whole = msgspec.defstruct("Scores", [(field, float) for field in _FIELDS], rename=_FIELDS, gc=False)


class Scored(NamedTuple):
    """One record of a table. With a `problem`, it has no scores, and may have no id."""

    id: str | None
    origin: str
    scores: bytes | None = None
    caption: str | None = None
    problem: str | None = None


def type_of(scores: Any) -> Any:
    """What to decode scores like these as, for `pack` to be quickest."""
    is_whole = isinstance(scores, dict) and all(type(scores.get(name)) in (int, float) for name in SCORES)
    return _Whole if is_whole else Any


def pack(scores: Any) -> bytes | None:
    """An object of scores by name, or its JSON. None if it has no score; `Rejected` if one is no number."""
    if type(scores) is _Whole:
        return PACKED.pack(*msgspec.structs.astuple(scores))
    try:
        return PACKED.pack(*_in_order(scores))
    except (KeyError, TypeError, IndexError, struct.error, OverflowError):
        pass
    if isinstance(scores, str):
        scores = parse_json("", scores) if scores.strip() else None
    if scores is None:
        return None
    if not isinstance(scores, dict):
        raise malformed(f"`{FIELD}` is not a JSON object of scores.")
    return _pack_row(Row("", {role: scores[name] for name, role in _NESTED.roles(scores).items()}))


def _pack_row(row: Row) -> bytes | None:
    values = [value if type(value := row.fields.get(name)) is float else row.number(name) for name in SCORES]
    if all(value is None for value in values):
        return None
    return PACKED.pack(*(math.nan if value is None else value for value in values))


def read_scores(path: str) -> Iterator[Scored]:
    """A table of `id`, `caption`, and either a column for each score or `annotation_scores`."""
    any_scores, problem = False, ""
    for row in read_table(path, _TABLE):
        record = _record(row)
        any_scores |= record.scores is not None
        problem = problem or (f" {record.origin}: {record.problem}" if record.problem else "")
        yield record
    if not any_scores:
        raise SpeechAssetsError(
            f"{path} holds no scores: it needs columns such as `Amusement` and `Age`, or `{FIELD}`.{problem}"
        )


def _record(row: Row) -> Scored:
    sample = None
    try:
        if row.problem:
            raise malformed(row.problem)
        if not (sample := row.text("id")):
            raise malformed("The row has no id.")
        return Scored(sample, row.origin, pack(row.fields.get(FIELD)) or _pack_row(row), row.text("caption"))
    except Rejected as rejected:
        return Scored(sample or None, row.origin, problem=rejected.drop.detail)

"""The rejections that need no model: opt-outs, empty text, and the recipe's filters and limits."""

import math
from typing import Any

from speech_assets.recipe import Filter, Recipe
from speech_assets.rows import Row
from speech_assets.sample import Drop, Sample
from speech_assets.sources.exclusions import mark, read_entries

LONGEST_TEXT = 100_000
"""In characters: more than an hour of speech."""


def read_exclusions(recipe: Recipe) -> frozenset[str]:
    """The marks of the sample ids and speakers that have opted out."""
    return frozenset().union(*(read_entries(recipe.exclude).values() if recipe.exclude else ()))


def excluded(row: Row | Sample, exclusions: frozenset[str]) -> Drop | None:
    if mark("id", row.id) in exclusions:
        return Drop("excluded", "The exclusion file lists this sample.", setting="exclude")
    if row.speaker and mark("speaker", row.speaker) in exclusions:
        return Drop("excluded", "The exclusion file lists this sample's speaker.", setting="exclude")
    return None


def unfit_text(text: str) -> Drop | None:
    if not text:
        return Drop("empty_text", "The transcript is empty.")
    if len(text) > LONGEST_TEXT:
        detail = f"The transcript has {len(text):,} characters, and the limit is {LONGEST_TEXT:,}."
        return Drop("bad_row", detail, len(text), LONGEST_TEXT)
    return None


def filtered(row: Row, filters: dict[str, Filter], more: dict[str, Any] | None = None) -> Drop | None:
    """`more` has columns that the row does not hold."""
    if not filters:
        return None
    columns = {name.casefold(): value for name, value in (row.extras() | (more or {})).items()}
    columns |= {"speaker": row.speaker, "split": row.split}
    for name, wanted in filters.items():
        if drop := _fails(name, columns.get(name.casefold()), wanted):
            return drop
    return None


def _fails(name: str, value: Any, wanted: Filter) -> Drop | None:
    setting = f"filters.{name}"
    if value is None or value == "":
        return Drop("filtered", f"The sample has no `{name}` to filter on.", setting=setting)
    if wanted.one_of is not None and not any(_same(value, choice) for choice in wanted.one_of):
        return Drop("filtered", f"`{name}` is {value!r}, which the filter does not list.", setting=setting)
    if wanted.min is None and wanted.max is None:
        return None
    number = _number(value)
    if math.isnan(number):
        return Drop("filtered", f"`{name}` is {value!r}, which is not a number.", setting=setting)
    return _outside(
        "filtered", f"`{name}` is {number:g}", number, wanted.min, f"{setting}.min", -1
    ) or _outside("filtered", f"`{name}` is {number:g}", number, wanted.max, f"{setting}.max", +1)


def _same(value: Any, choice: Any) -> bool:
    return str(value).casefold() == str(choice).casefold() or _number(value) == _number(choice)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def unfit_duration(duration_s: float, text: str, recipe: Recipe) -> Drop | None:
    rate = len(text) / duration_s if duration_s else math.inf
    for reason, statement, value, setting, side in (
        ("too_short", "The clip lasts {:.2f} s", duration_s, "min_duration_s", -1),
        ("too_long", "The clip lasts {:.2f} s", duration_s, "max_duration_s", +1),
        ("filtered", "The clip has {:.1f} characters a second", rate, "min_chars_per_s", -1),
        ("filtered", "The clip has {:.1f} characters a second", rate, "max_chars_per_s", +1),
    ):
        limit = getattr(recipe, setting)
        if limit is not None and (value - limit) * side > 0:
            return _outside(reason, statement.format(value), value, limit, setting, side)
    return None


def _outside(
    reason: str, statement: str, value: float, limit: float | None, setting: str, side: int
) -> Drop | None:
    """The drop for a value below a lower limit (`side` -1) or above an upper one (+1)."""
    if limit is None or (value - limit) * side <= 0:
        return None
    bound = "least" if side < 0 else "most"
    return Drop(reason, f"{statement}, and the {bound} allowed is {limit:g}.", value, limit, setting)

"""Finds a sample from whatever a person has in hand: its id, its file, or its row in a training log."""

import bisect
import os
import re
from pathlib import PurePath

from speech_assets.errors import SpeechAssetsError
from speech_assets.lineage.ledger import ATTEMPT, Account, Ledger
from speech_assets.store.sql import pattern, quote

LONGEST_NAME = 4096
MOST_NAMESAKES = 100
MOST_SUGGESTED = 5
LEAST_SIMILARITY = 0.8
"""Jaro-Winkler, of an id that is worth suggesting."""
FEW_GROUPS = 8
MOST_FOLDERS = 6
"""Of those that an id may take from its file's path."""


class UnknownSample(SpeechAssetsError):
    """No input goes by the name."""


def look_up(ledger: Ledger, name: str) -> list[Account]:
    """The inputs that have one id, with the kept one first. There are several only if the id is repeated."""
    if len(name) > LONGEST_NAME:
        raise SpeechAssetsError(f"A sample's name has at most {LONGEST_NAME:,} characters.")
    name = name.encode(errors="backslashreplace").decode()  # as the scan spells a name that is not UTF-8
    found = _with_id(ledger, name) or _with_id(ledger, name := name.strip())
    if found := found or _at_row(ledger, name) or _from_file(ledger, name):
        return found
    core = re.sub(r"(?s)^.*/|\.[A-Za-z]\w{1,4}$", "", name) or name  # of a file's name, what is like an id
    # Comparing with every id is slow. A slip in the name's second half leaves it near its place in the
    # order, and one in the first half leaves the second whole.
    same_end = f"contains(lower(id), {quote(core.lower()[len(core) // 2 :])})"
    near = _similar(ledger, core, _neighbourhood(ledger, core)) or _similar(ledger, core, same_end)
    advice = f"; did you mean {_listed(near, 'or')}?" if near else "."
    raise UnknownSample(f"{ledger.title.capitalize()} has no input `{name}`{advice}")


def _similar(ledger: Ledger, name: str, condition: str) -> list[str]:
    lowered = quote(name.lower())
    near = ledger.db.execute(f"""
        SELECT id, jaro_winkler_similarity(lower(id), {lowered}, {LEAST_SIMILARITY}) AS similarity
        FROM {ledger.table} WHERE {condition} AND (similarity > 0 OR contains(lower(id), {lowered}))
        ORDER BY NOT contains(lower(id), {lowered}), similarity DESC, id LIMIT {MOST_SUGGESTED}
    """).fetchall()
    return [sample for sample, _ in near]


def _neighbourhood(ledger: Ledger, name: str) -> str:
    """The condition for the row groups around where the name would stand: all of them in a small ledger."""
    firsts = ledger.db.execute(f"""
        SELECT stats_min_value FROM parquet_metadata({pattern(ledger.path)})
        WHERE path_in_schema = 'id' AND stats_min_value IS NOT NULL ORDER BY row_group_id
    """).fetchall()
    at = bisect.bisect(firsts, (name,))
    if len(firsts) <= FEW_GROUPS:
        return "true"
    end = f" AND id < {quote(firsts[at + 1][0])}" if at + 1 < len(firsts) else ""
    return f"id >= {quote(firsts[max(0, at - 2)][0])}{end}"


def _with_id(ledger: Ledger, sample: str) -> list[Account]:
    return list(ledger.accounts(f"id = {quote(sample)}", MOST_NAMESAKES))


def _at_row(ledger: Ledger, name: str) -> list[Account]:
    """`split:row` counts through the split's shards, as a loader does, and `shard:row` within one."""
    place, _, number = name.rpartition(":")
    if ledger.release == ATTEMPT or not place or not re.fullmatch(r"[0-9][0-9,_]{0,24}", number.strip()):
        return []
    manifest = ledger.store.manifest(ledger.release)
    rows = {
        file: shard.rows or 0
        for file, shard in manifest.shards.items()
        if place.casefold() == (shard.split or "").casefold() or _is_end_of(place, file)
    }
    row = int(re.sub("[,_]", "", number))
    for file, count in rows.items():
        if row < count and "bucket_cap" in manifest.recipe:
            from speech_assets.lineage import axes

            return _one_sample(ledger, name, axes.standing_at(axes.read_legend(ledger.path), file, row))
        if row < count:
            return _one_sample(ledger, name, f'file = {quote(file)} AND "row" = {row}')
        row -= count
    if rows:
        raise SpeechAssetsError(f"`{place}` has {sum(rows.values()):,} rows, which are counted from 0.")
    return []


def _is_end_of(first: str, second: str) -> bool:
    """Whether either path is the other with folders left off."""
    return f"/{first}".endswith(f"/{second}") or f"/{second}".endswith(f"/{first}")


def _from_file(ledger: Ledger, name: str) -> list[Account]:
    """A file is usually named after its sample, which saves reading every row's path."""
    if not re.search(r"[/:]|\.\w+$", name):
        return []
    folders = PurePath(name).parts[:-1][-MOST_FOLDERS:]
    named: list[Account] = []
    for start in range(len(folders), -1, -1):
        found = _with_id(ledger, "/".join([*folders[start:], PurePath(name).stem]))
        if found and found[0]["audio"] and _is_end_of(name, found[0]["audio"]["blob"]["path"]):
            return found
        named = found or named
    ends = {f"/{name}", os.path.abspath(name), os.path.realpath(name)}  # noqa: PTH100
    places = ("'/' || (audio ->> '$.blob.path')", "'/' || replace(origin, ':', '/')")
    matches = " OR ".join(f"ends_with({place}, {quote(end)})" for place in places for end in ends)
    line = f"ends_with('/' || origin, {quote(f'/{name}')})"
    # Few rows hold the name's longest word, and only those are worth parsing.
    words = {max(re.findall(r"[\w.-]*", PurePath(end).name), key=len) for end in ends}
    likely = " OR ".join(f"contains({column}, {quote(w)})" for column in ("audio", "origin") for w in words)
    return _one_sample(ledger, name, f"CASE WHEN {likely} THEN {matches} OR {line} END") or named


def _one_sample(ledger: Ledger, name: str, condition: str) -> list[Account]:
    query = f"SELECT DISTINCT id FROM {ledger.table} WHERE {condition} ORDER BY id LIMIT {MOST_SUGGESTED}"
    ids = [sample for (sample,) in ledger.db.execute(query).fetchall()]
    if len(ids) > 1:
        raise SpeechAssetsError(f"`{name}` stands for several samples, such as {_listed(ids, 'and')}.")
    if not ids:
        return []
    asked = list(ledger.accounts(f"id = {quote(ids[0])} AND ({condition})", MOST_NAMESAKES))
    return asked + [account for account in _with_id(ledger, ids[0]) if account not in asked]


def _listed(ids: list[str], conjunction: str) -> str:
    *others, last = (f"`{sample}`" for sample in dict.fromkeys(ids))
    return f"{', '.join(others)} {conjunction} {last}" if others else last

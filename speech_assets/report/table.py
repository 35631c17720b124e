"""The table of drops, packed for the page's script: gzipped blocks of tab-separated lines, a reason each."""

import base64
import gzip
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from speech_assets.lineage.ledger import Ledger
from speech_assets.report.listening import PLAYABLE
from speech_assets.store.sql import quote

MOST_ROWS = 2_000_000
"""A browser holds them all in memory."""
BLOCK_ROWS = 20_000
LONGEST_CELL = 300


class Block(NamedTuple):
    reason: str
    rows: int
    content: str


def allowances(counts: Mapping[str, int]) -> dict[str, int]:
    """How many drops of each reason are listed. The rare ones are the last to be cut short."""
    left, found = MOST_ROWS, {}
    for waiting, reason in zip(
        range(len(counts), 0, -1), sorted(counts, key=counts.__getitem__), strict=True
    ):
        found[reason] = min(counts[reason], left // waiting)
        left -= found[reason]
    return found


def blocks(ledger: Ledger, listed: Mapping[str, int]) -> Iterator[Block]:
    """A line is what can be searched, a unit separator, and what cannot. `report.js` names the cells."""
    searched = (_cell(name) for name in ("id", "speaker", "text", "detail", "origin"))
    whole_file = "(audio ->> '$.blob.offset') IS NULL AND (audio ->> '$.blob.column') IS NULL"
    others = (
        _cell("setting"),
        _cell("round(duration_s, 2)"),
        f"if({PLAYABLE}, file_row_number::TEXT, '')",
        _cell(f"if({PLAYABLE} AND {whole_file}, audio ->> '$.blob.path', NULL)", 4096),
        _cell("audio ->> '$.start_s'"),
        _cell("audio ->> '$.duration_s'"),
    )
    line = f"concat_ws(chr(9), {', '.join(searched)}) || chr(31) || concat_ws(chr(9), {', '.join(others)})"
    for reason, count in listed.items():
        result = ledger.db.execute(
            f"SELECT {line} FROM {ledger.table} WHERE reason = {quote(reason)} LIMIT {count}"
        )
        while rows := result.fetchmany(BLOCK_ROWS):
            packed = gzip.compress("".join(f"{text}\n" for (text,) in rows).encode(), 4, mtime=0)
            yield Block(reason, len(rows), base64.b64encode(packed).decode())


def _cell(value: str, longest: int = LONGEST_CELL) -> str:
    text = f"coalesce(({value})::TEXT, '')"
    short = f"if(length({text}) > {longest}, left({text}, {longest}) || '…', {text})"
    return rf"regexp_replace({short}, '[\x00-\x1f]', ' ', 'g')"

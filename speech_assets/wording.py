"""Figures and other people's words, as they are shown."""

import re

CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""Characters that move a terminal's cursor, start its commands, or reorder a line."""


def duration(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.2f} h"
    return f"{hours * 60:.1f} min" if hours >= 1 / 60 else f"{hours * 3600:.1f} s"


def size(n_bytes: float) -> str:
    unit = min(max(len(str(int(n_bytes))) - 1, 3) // 3, 4)
    return f"{n_bytes / 1000**unit:,.1f} {' kMGT'[unit]}B"


def markdown_text(value: object) -> str:
    """Someone's words on one line, safe in Markdown and its tables."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(value).split()))


def terminal_text(text: str) -> str:
    """Someone's words on one line, with control characters spelt out as JSON spells them."""
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)

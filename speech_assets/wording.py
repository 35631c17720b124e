"""Figures and other people's words, as they are shown."""

import re


def duration(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.2f} h"
    return f"{hours * 60:.1f} min" if hours >= 1 / 60 else f"{hours * 3600:.1f} s"


def markdown_text(value: object) -> str:
    """Someone's words on one line, safe in Markdown and its tables."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(value).split()))

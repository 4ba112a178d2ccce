"""Reads a quoted value, however often its quotes have been escaped."""

from __future__ import annotations

import re
from functools import cache

from crewtrace.redaction.marks import TextSpan

QUOTE = r"""\\{0,15}["']"""
BLANKS = r"(?:\s|\\{1,8}[nrt]){0,80}"  # line breaks may be escaped too
_OPENING = re.compile(rf"(?:[bu]|SecretStr\()?({QUOTE})")


def quoted(text: str, position: int) -> tuple[TextSpan, int] | None:
    """Give the inside and the end of the string that opens at this position, and on this line."""
    opening = _OPENING.match(text, position)
    inside = opening and _inside(opening[1]).match(text, opening.end())
    return (inside.span(1), inside.end()) if inside else None


@cache
def _inside(quote: str) -> re.Pattern[str]:
    if len(quote) == 1:
        return re.compile(rf"([^\n\\{quote}]*(?:\\.[^\n\\{quote}]*)*){quote}")
    return re.compile(rf"([^\n]*?)(?<!\\){re.escape(quote)}")

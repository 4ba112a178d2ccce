"""Wraps users' text to lines that fit a terminal."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from crewtrace.text import printable

_LONGEST = 1000
_LEAST_ROOM = 20
_MEASURER = Console(file=io.StringIO())


def inline(text: str, style: str = "") -> Text:
    kept = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return Text(printable(re.sub(r"[\t\n\u2028\u2029]", " ", kept)), style)


def wrapped(text: Text, width: int, indent: str = "", first: str | None = None) -> Iterator[Text]:
    """Wrap text to the width. `first` stands in for the indent on the first line."""
    room = max(width - len(indent), _LEAST_ROOM)
    for number, line in enumerate(text.wrap(_MEASURER, room, overflow="fold")):
        lead = indent if number or first is None else first
        whole = Text.assemble((lead, text.style), line)
        whole.rstrip()
        yield whole

"""Lays out a name and its value, on one line or on as many as the value takes."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator

from crewtrace.ingest.content import is_withheld
from crewtrace.report.console import Line
from crewtrace.report.table import clipped
from crewtrace.store.user_query import parsed
from crewtrace.text import one_line, printable

_LEAST_ROOM = 20


def cut_note(value: str | None, is_cut: bool) -> str:
    """Give the words that follow a value which was cut. One that was withheld speaks for itself."""
    return " (cut when it was recorded)" if is_cut and not is_withheld(value) else ""


def field_lines(
    indent: str, name: str, value: object, width: int, full: bool, style: str = ""
) -> Iterator[Line]:
    """Yield the lines of a name and its value, or nothing for None."""
    if value is None:
        return
    lead = f"{name} " if name else ""
    room = max(width - len(indent) - len(lead), _LEAST_ROOM)
    text = str(value)
    lines = _wrapped(text, room) if full else [clipped(one_line(text, room), room)]
    for number, line in enumerate(lines):
        start = indent + (" " * len(lead) if number else lead)
        yield [(start if line else start.rstrip(), "dim"), (line, style)]


def unescaped(text: str | None) -> str | None:
    """Rewrite JSON text with its letters in place of their escapes."""
    if text is None or "\\u" not in text:
        return text
    return json.dumps(parsed(text), ensure_ascii=False)


def _wrapped(text: str, room: int) -> Iterator[str]:
    for line in text.splitlines() or [""]:
        yield from textwrap.wrap(
            printable(line), room, break_long_words=False, break_on_hyphens=False
        ) or [""]

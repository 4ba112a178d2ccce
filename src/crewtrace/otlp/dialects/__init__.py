"""One module for each way of describing agents in spans.

A dialect's `read(span)` returns the span's facts, or None when the span is not in that dialect.
"""

from __future__ import annotations

from crewtrace.otlp.dialects import genai, own
from crewtrace.otlp.facts import Facts
from crewtrace.otlp.span import Span

_DIALECTS = (own.read, genai.read)  # the most particular first


def facts_of(span: Span) -> Facts:
    for read in _DIALECTS:
        if (facts := read(span)) is not None:
            return facts
    return Facts()

"""A run's tool calls with their ids, times and content left out. Most runs of a crew share one.

It is a JSON list, in the order that the calls began, of `[tool, outcome, arguments, delegation]`.
`arguments` is a number that is equal for equal arguments within the run, or null if unread.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

from crewtrace.ingest.content import value_digest
from crewtrace.ingest.span_rows import SpanRow
from crewtrace.model.span import json_text

_IN_ORDER = attrgetter("start_ns", "span_id")


def outline_of(calls: Iterable[SpanRow]) -> tuple[str, int]:
    """The outline and its digest."""
    numbers: dict[int | None, int | None] = {None: None}
    text = json_text(
        [
            (
                call.subject,
                call.outcome,
                numbers.setdefault(call.arguments_digest, len(numbers)),
                call.delegation,
            )
            for call in sorted(calls, key=_IN_ORDER)
        ]
    )
    return text, value_digest(text)

"""Tells what one JSON value, or one row of a table, holds."""

from __future__ import annotations

import re
from typing import Any

from crewtrace.ingest import otlp_json
from crewtrace.ingest.formats import flat_spans, jaeger, langfuse, tempo
from crewtrace.ingest.formats.transcripts import Transcripts, is_message
from crewtrace.model.span import Span, Unreadable
from crewtrace.text import listing

_PAGES = ("data", "traces", "conversations")  # where an answer or an export lists its items
_NO_PAGE = frozenset({"messages", "observations", "spans", "resourceSpans"})


def items_of(document: Any) -> list[Any]:
    """Split a list or a page into its items, so that a bad one costs only itself."""
    if isinstance(document, list):
        if any(map(is_message, document)):
            return [{"messages": document}]
        return [item for each in document for item in items_of(each)]
    if isinstance(document, dict) and isinstance(ids := document.get("context.trace_id"), dict):
        # Phoenix's table, as pandas saves it by default: an object for each column.
        columns = {name: each for name, each in document.items() if isinstance(each, dict)}
        return [{name: each.get(row) for name, each in columns.items()} for row in ids]
    if isinstance(document, dict) and _NO_PAGE.isdisjoint(document):
        for key in _PAGES:
            if isinstance(document.get(key), list) and not is_message(document):
                beside = document.get("scores")
                return items_of(document[key]) + (beside if isinstance(beside, list) else [])
    return [document]


class Shapes:
    """Reads the items of one file."""

    def __init__(self) -> None:
        self.transcripts = Transcripts()

    def spans_in(self, item: object) -> list[Span]:
        if not isinstance(item, dict):
            raise Unreadable(f"not traces: expected an object, and found {item!r:.40}")
        try:
            for shape in (_otlp, tempo.spans_in, jaeger.spans_in, langfuse.spans_in):
                if (spans := shape(item)) is not None:
                    return spans
            if (spans := flat_spans.spans_in(item) or self.transcripts.spans_in(item)) is not None:
                return spans
        except RecursionError:
            raise Unreadable("the JSON is nested too deeply") from None
        raise Unreadable(
            "not traces: expected resourceSpans (OTLP), batches (Tempo), data (Jaeger),"
            " observations (Langfuse), messages (a chat) or a span with a trace id, a span id and"
            f" a start time, and found {listing([repr(key[:40]) for key in item], 6)}"
        )


def _otlp(request: dict[str, Any]) -> list[Span] | None:
    if not request or "resourceSpans" in request:
        return otlp_json.decode(request)
    return otlp_json.decode(_in_camel_case(request)) if "resource_spans" in request else None


def _in_camel_case(value: Any) -> Any:
    """Convert protobuf's own field names to camel case.

    An attribute's name is a value, and stays.
    """
    if isinstance(value, dict):
        return {
            re.sub("_(.)", lambda match: match[1].upper(), key): _in_camel_case(item)
            for key, item in value.items()
        }
    return list(map(_in_camel_case, value)) if isinstance(value, list) else value

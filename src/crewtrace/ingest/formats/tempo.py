"""Reads OTLP/JSON as Tempo's query API wraps it, and Jaeger's third API."""

from __future__ import annotations

from typing import Any

from crewtrace.ingest import otlp_json
from crewtrace.model.span import Span


def spans_in(document: dict[str, Any]) -> list[Span] | None:
    trace = document.get("trace") or document.get("result") or document
    if isinstance(trace, dict):
        for key in ("batches", "resourceSpans"):
            if key in trace:
                return otlp_json.decode({"resourceSpans": trace[key]})
    return None

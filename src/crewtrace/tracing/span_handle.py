"""Defines what `trace.get_current_span()` gives the application inside one of our spans."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace

from crewtrace.tracing.faults import shielded
from crewtrace.tracing.record import SpanRecord

SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)


class Handle(trace.NonRecordingSpan):
    """A span that takes attributes and events.

    Its name, status and end stay as capture saw them.
    """

    def __init__(self, record: SpanRecord) -> None:
        self._record = record

    def __repr__(self) -> str:
        return f"Handle({self.get_span_context()!r})"

    def get_span_context(self) -> trace.SpanContext:
        ids = int(self._record.trace_id, 16), int(self._record.span_id, 16)
        return trace.SpanContext(*ids, False, SAMPLED, self._record.trace_state)

    def is_recording(self) -> bool:
        return self._record.end_ns is None

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if self.is_recording():
            with shielded("recording the application's attributes"):
                self._record.set({k: v for k, v in attributes.items() if not _is_captures(k)})

    def add_event(
        self, name: str, attributes: Mapping[str, Any] | None = None, timestamp: int | None = None
    ) -> None:
        if self.is_recording():
            with shielded("recording the application's event"):
                self._record.add_event(name, timestamp or time.time_ns(), attributes)

    def record_exception(
        self,
        exception: BaseException,
        attributes: Mapping[str, Any] | None = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        with shielded("recording the application's exception"):
            told = {"exception.type": type(exception).__name__, "exception.message": str(exception)}
            self.add_event("exception", {**told, **(attributes or {})}, timestamp)


def _is_captures(key: str) -> bool:
    """Tell whether only capture may set this key: a library's usage would count twice."""
    return key.startswith(("crewtrace.", "gen_ai.", "llm."))

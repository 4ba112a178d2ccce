"""Stores a copy of each span that the application itself makes inside a run.

These wrap the SDK's `Span.start` and `Span.end`, so it does not matter which provider made the span
or when that was set. The application's span is only read, and its exporters see no change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace import Span

from crewtrace.model.span import LATEST_NS
from crewtrace.tracing import spans, values
from crewtrace.tracing.faults import shielded
from crewtrace.tracing.record import SpanRecord, ids_of

# CrewAI's telemetry and its own tracing describe the calls that capture already records.
_CREWAI_SCOPES = ("crewai", "crewai_core")


def noting_start(original: Callable[..., None]) -> Callable[..., None]:
    def start(span: Span, *args: Any, **kwargs: Any) -> None:
        original(span, *args, **kwargs)
        with shielded("reading the application's span"):
            _started(span, args[1] if len(args) > 1 else kwargs.get("parent_context"))

    return start


def noting_end(original: Callable[..., None]) -> Callable[..., None]:
    def end(span: Span, *args: Any, **kwargs: Any) -> None:
        try:
            original(span, *args, **kwargs)
        finally:
            with shielded("reading the application's span"):
                _ended(span)

    return end


def _started(span: Span, parent_context: context.Context | None) -> None:
    above = trace.get_current_span(parent_context)
    ours = (
        spans.current(parent_context)
        or getattr(above, "_crewtrace_within", None)
        or spans.current()
    )
    if ours is None or ours.run is None or ours.writer is None:
        return
    scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
    trace_id, span_id = ids_of(span.get_span_context() or trace.INVALID_SPAN_CONTEXT)
    if trace_id != ours.record.trace_id:
        return
    if scope.partition(".")[0] in _CREWAI_SCOPES:
        return
    copy = SpanRecord(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=(spans.stored_copy(above) or ours.record).span_id,
        name="",
        start_ns=_storable(span.start_time),
        content=ours.record.content,
        span_kind=span.kind,
        scope=scope,
    )
    vars(span).update(_crewtrace_copy=copy, _crewtrace_within=ours)
    _read(span, copy, ours.run)
    ours.writer.store_foreign(copy, span.resource)


def _ended(span: Span) -> None:
    copy = spans.stored_copy(span)
    if copy is None or copy.end_ns is not None:
        return
    ours = vars(span)["_crewtrace_within"]
    copy.end_ns = _storable(span.end_time)
    with ours.run.lock:
        ours.run.ended_application_spans += 1
    _read(span, copy, ours.run)
    if span.status.status_code is trace.StatusCode.ERROR:
        copy.error = values.short_text(span.status.description or "", values.LONGEST_ERROR)
    for event in span.events:
        copy.add_event(event.name, event.timestamp, event.attributes)
    links = (link for link in span.links if link.context.is_valid)
    copy.links = tuple((*ids_of(link.context), copy.safe(link.attributes)) for link in links)
    ours.writer.store_foreign(copy, span.resource)


def _storable(time_ns: int | None) -> int:
    if time_ns is None or not 0 <= time_ns <= LATEST_NS:
        raise ValueError(f"{time_ns} is not a time in nanoseconds since 1970")
    return int(time_ns)


def _read(span: Span, copy: SpanRecord, run: spans.LiveRun) -> None:
    copy.name = values.short_text(span.name, values.LONGEST_NAME)
    copy.set(dict(span.attributes or {}))
    copy.attributes |= run.labels

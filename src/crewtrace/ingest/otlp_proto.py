"""Decodes OTLP protobuf to spans."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from crewtrace.model.span import (
    LATEST_NS,
    Attributes,
    Span,
    Unreadable,
    json_text,
    present,
    tagged_bytes,
    tagged_double,
)


def decode(payload: bytes) -> tuple[list[Span], int]:
    """Return the spans of an ExportTraceServiceRequest, and how many had an invalid id or time."""
    read: list[Span | None] = []
    try:
        for by_resource in trace_pb2.TracesData.FromString(payload).resource_spans:
            for by_scope in by_resource.scope_spans:
                origin = _origin(by_resource, by_scope)
                read += [_span(span, origin) for span in by_scope.spans]
    except DecodeError as error:
        raise Unreadable(f"not OTLP protobuf: {error}") from error
    spans = [span for span in read if span is not None]
    return spans, len(read) - len(spans)


def _origin(by_resource: trace_pb2.ResourceSpans, by_scope: trace_pb2.ScopeSpans) -> str:
    resource, scope = by_resource.resource, by_scope.scope
    return json_text(
        present(
            resource=_attributes(resource.attributes),
            resource_schema=by_resource.schema_url,
            resource_dropped=resource.dropped_attributes_count,
            scope=scope.name,
            scope_version=scope.version,
            scope_attributes=_attributes(scope.attributes),
            scope_schema=by_scope.schema_url,
            scope_dropped=scope.dropped_attributes_count,
        )
    )


def _span(span: trace_pb2.Span, origin: str) -> Span | None:
    trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_span_id
    start_ns, end_ns, status = span.start_time_unix_nano, span.end_time_unix_nano, span.status
    sound_ids = len(trace_id) == 16 and len(span_id) == 8 and any(trace_id) and any(span_id)
    if not sound_ids or start_ns > LATEST_NS or end_ns > LATEST_NS:
        return None
    return Span(
        trace_id.hex(),
        span_id.hex(),
        parent_id.hex() if any(parent_id) else None,
        span.name,
        span.kind,
        start_ns,
        end_ns or None,
        status.code,
        status.message or None,
        _attributes(span.attributes),
        _extras(span),
        origin,
    )


def _extras(span: trace_pb2.Span) -> str | None:
    extras = present(
        events=span.events and list(map(_event, span.events)),
        links=span.links and list(map(_link, span.links)),
        trace_state=span.trace_state,
        flags=span.flags,
        dropped_attributes=span.dropped_attributes_count,
        dropped_events=span.dropped_events_count,
        dropped_links=span.dropped_links_count,
    )
    return json_text(extras) if extras else None


def _event(event: trace_pb2.Span.Event) -> dict[str, Any]:
    return present(
        name=event.name,
        time_ns=event.time_unix_nano,
        attributes=_attributes(event.attributes),
        dropped_attributes=event.dropped_attributes_count,
    )


def _link(link: trace_pb2.Span.Link) -> dict[str, Any]:
    return present(
        trace_id=link.trace_id.hex(),
        span_id=link.span_id.hex(),
        trace_state=link.trace_state,
        flags=link.flags,
        attributes=_attributes(link.attributes),
        dropped_attributes=link.dropped_attributes_count,
    )


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    field = value.WhichOneof("value")
    if field == "array_value":
        return [_value(item) for item in value.array_value.values]
    if field == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    if field == "double_value":
        return tagged_double(value.double_value)
    if field == "bytes_value":
        return tagged_bytes(value.bytes_value)
    return getattr(value, field) if field else None

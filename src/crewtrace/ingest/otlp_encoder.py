"""Encodes spans as an OTLP request, in protobuf or JSON."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Iterator
from typing import Any

from opentelemetry.proto.trace.v1 import trace_pb2
from pydantic_core import from_json

from crewtrace.model.span import Attributes, Span, present, untagged

Json = dict[str, Any]

_DOUBLE_NAMES = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def to_protobuf(spans: Iterable[Span]) -> bytes:
    """Encode spans as an ExportTraceServiceRequest."""
    request = trace_pb2.TracesData()  # the same message on the wire
    for origin, members in _by_origin(spans):
        by_resource = request.resource_spans.add(schema_url=origin.get("resource_schema"))
        by_resource.resource.dropped_attributes_count = origin.get("resource_dropped", 0)
        _fill(by_resource.resource.attributes, origin.get("resource", {}))
        by_scope = by_resource.scope_spans.add(schema_url=origin.get("scope_schema"))
        by_scope.scope.name = origin.get("scope", "")
        by_scope.scope.version = origin.get("scope_version", "")
        by_scope.scope.dropped_attributes_count = origin.get("scope_dropped", 0)
        _fill(by_scope.scope.attributes, origin.get("scope_attributes", {}))
        for span in members:
            _add_span(by_scope, span)
    payload: bytes = request.SerializeToString()
    return payload


def to_json_request(spans: Iterable[Span]) -> Json:
    """Build an OTLP/JSON request, ready for `json_text`."""
    by_resource = []
    for origin, members in _by_origin(spans):
        scope = present(
            name=origin.get("scope"),
            version=origin.get("scope_version"),
            attributes=key_values(origin.get("scope_attributes", {})),
            droppedAttributesCount=origin.get("scope_dropped"),
        )
        resource = present(
            attributes=key_values(origin.get("resource", {})),
            droppedAttributesCount=origin.get("resource_dropped"),
        )
        by_scope = present(
            scope=scope,
            spans=[_json_span(span) for span in members],
            schemaUrl=origin.get("scope_schema"),
        )
        schema = origin.get("resource_schema")
        by_resource.append(present(resource=resource, scopeSpans=[by_scope], schemaUrl=schema))
    return {"resourceSpans": by_resource}


def _by_origin(spans: Iterable[Span]) -> Iterator[tuple[Json, list[Span]]]:
    groups: dict[str, list[Span]] = {}
    for span in spans:
        groups.setdefault(span.origin, []).append(span)
    return ((from_json(origin), members) for origin, members in groups.items())


def _add_span(by_scope: trace_pb2.ScopeSpans, span: Span) -> None:
    extras = from_json(span.extras) if span.extras else {}
    message = by_scope.spans.add(
        trace_id=bytes.fromhex(span.trace_id),
        span_id=bytes.fromhex(span.span_id),
        parent_span_id=bytes.fromhex(span.parent_id or ""),
        name=span.name,
        kind=span.span_kind,
        start_time_unix_nano=span.start_ns,
        end_time_unix_nano=span.end_ns,
        status={"code": span.status_code, "message": span.status_message},
        trace_state=extras.get("trace_state"),
        flags=extras.get("flags"),
        dropped_attributes_count=extras.get("dropped_attributes"),
        dropped_events_count=extras.get("dropped_events"),
        dropped_links_count=extras.get("dropped_links"),
    )
    _fill(message.attributes, span.attributes)
    for event in extras.get("events", ()):
        added = message.events.add(
            name=event.get("name"),
            time_unix_nano=event.get("time_ns"),
            dropped_attributes_count=event.get("dropped_attributes"),
        )
        _fill(added.attributes, event.get("attributes", {}))
    for link in extras.get("links", ()):
        linked = message.links.add(
            trace_id=bytes.fromhex(link.get("trace_id", "")),
            span_id=bytes.fromhex(link.get("span_id", "")),
            trace_state=link.get("trace_state"),
            flags=link.get("flags"),
            dropped_attributes_count=link.get("dropped_attributes"),
        )
        _fill(linked.attributes, link.get("attributes", {}))


def _fill(pairs: Any, attributes: Attributes) -> None:
    for key, value in attributes.items():
        _set(pairs.add(key=key).value, value)


def _set(target: Any, stored: Any) -> None:
    value = untagged(stored)
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, bytes):
        target.bytes_value = value
    elif isinstance(value, list):
        target.array_value.SetInParent()
        for item in value:
            _set(target.array_value.values.add(), item)
    elif isinstance(value, dict):
        target.kvlist_value.SetInParent()
        _fill(target.kvlist_value.values, value)


def _json_span(span: Span) -> Json:
    extras = from_json(span.extras) if span.extras else {}
    return present(
        traceId=span.trace_id,
        spanId=span.span_id,
        parentSpanId=span.parent_id,
        name=span.name,
        kind=span.span_kind,
        startTimeUnixNano=str(span.start_ns),
        endTimeUnixNano=span.end_ns and str(span.end_ns),
        status=present(code=span.status_code, message=span.status_message),
        attributes=key_values(span.attributes),
        events=[_json_event(event) for event in extras.get("events", ())],
        links=[_json_link(link) for link in extras.get("links", ())],
        traceState=extras.get("trace_state"),
        flags=extras.get("flags"),
        droppedAttributesCount=extras.get("dropped_attributes"),
        droppedEventsCount=extras.get("dropped_events"),
        droppedLinksCount=extras.get("dropped_links"),
    )


def _json_event(event: Json) -> Json:
    return present(
        name=event.get("name"),
        timeUnixNano=str(event.get("time_ns", "")),
        attributes=key_values(event.get("attributes", {})),
        droppedAttributesCount=event.get("dropped_attributes"),
    )


def _json_link(link: Json) -> Json:
    return present(
        traceId=link.get("trace_id"),
        spanId=link.get("span_id"),
        traceState=link.get("trace_state"),
        flags=link.get("flags"),
        attributes=key_values(link.get("attributes", {})),
        droppedAttributesCount=link.get("dropped_attributes"),
    )


def key_values(attributes: Attributes) -> list[Json]:
    return [{"key": key, "value": _json_value(value)} for key, value in attributes.items()]


def _json_value(stored: Any) -> Json:
    value = untagged(stored)
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value if math.isfinite(value) else _DOUBLE_NAMES[repr(value)]}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if isinstance(value, list):
        return {"arrayValue": {"values": [_json_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": key_values(value)}}
    return {}

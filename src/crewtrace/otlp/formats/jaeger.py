"""Jaeger's JSON, as its query API answers and its UI saves and loads."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from crewtrace.otlp.span import STATUS_ERROR, Attributes, Span, json_text, untagged

Json = dict[str, Any]

NO_SERVICE = "OTLPResourceNoServiceName"  # Jaeger's name for a resource that has none

_KINDS = {1: "internal", 2: "server", 3: "client", 4: "producer", 5: "consumer"}
_STATUSES = {1: "OK", STATUS_ERROR: "ERROR"}
_SAFE_INTEGER = 2**53 - 1  # Jaeger writes larger ones as text, for JavaScript's sake


def to_jaeger(spans: Sequence[Span]) -> Json:
    """One trace, as Jaeger would give it had it received these spans over OTLP."""
    origins = {origin: from_json(origin) for origin in {span.origin for span in spans}}
    last_seen = max(span.end_ns or span.start_ns for span in spans)
    process_ids: dict[str, str] = {}
    processes, converted = {}, []
    for span in spans:
        origin = origins[span.origin]
        resource = origin.get("resource", {})
        process_id = process_ids.setdefault(json_text(resource), f"p{len(process_ids) + 1}")
        if process_id not in processes:
            processes[process_id] = _process(resource)
        converted.append(_span(span, origin, process_id, last_seen))
    trace_id = spans[0].trace_id
    return {"traceID": trace_id, "spans": converted, "processes": processes, "warnings": None}


def _process(resource: Attributes) -> Json:
    tags = {key: value for key, value in resource.items() if key != "service.name"}
    return {"serviceName": str(resource.get("service.name", NO_SERVICE)), "tags": _tags(tags)}


def _span(span: Span, origin: Json, process_id: str, last_seen: int) -> Json:
    extras = from_json(span.extras) if span.extras else {}
    fields = {
        "otel.scope.name": origin.get("scope"),
        "otel.scope.version": origin.get("scope_version"),
        "span.kind": _KINDS.get(span.span_kind),
        "otel.status_code": _STATUSES.get(span.status_code),
        "error": span.status_code == STATUS_ERROR,
        "otel.status_description": span.status_message,
        "w3c.tracestate": extras.get("trace_state"),
    }
    parents = [_reference("CHILD_OF", span.trace_id, span.parent_id)] if span.parent_id else []
    links = [
        _reference("FOLLOWS_FROM", link["trace_id"], link["span_id"])
        for link in extras.get("links", ())
        if "trace_id" in link and "span_id" in link
    ]
    return {
        "traceID": span.trace_id,
        "spanID": span.span_id,
        "operationName": span.name,
        "references": parents + links,
        "startTime": span.start_ns // 1000,
        "duration": max(0, (span.end_ns or last_seen) - span.start_ns) // 1000,
        "tags": _tags(span.attributes | {key: value for key, value in fields.items() if value}),
        "logs": [_log(event) for event in extras.get("events", ())],
        "processID": process_id,
        "warnings": None if span.end_ns else ["this span never ended"],
    }


def _reference(kind: str, trace_id: str, span_id: str) -> Json:
    return {"refType": kind, "traceID": trace_id, "spanID": span_id}


def _log(event: Json) -> Json:
    name = {"event": event["name"]} if "name" in event else {}
    fields = _tags(name | event.get("attributes", {}))
    return {"timestamp": event.get("time_ns", 0) // 1000, "fields": fields}


def _tags(attributes: Attributes) -> list[Json]:
    return [_tag(key, untagged(value)) for key, value in attributes.items()]


def _tag(key: str, value: Any) -> Json:
    kind = "string"
    if isinstance(value, bool):
        kind = "bool"
    elif isinstance(value, int):
        kind, value = "int64", value if abs(value) <= _SAFE_INTEGER else str(value)
    elif isinstance(value, float):
        kind, value = ("float64", value) if math.isfinite(value) else (kind, repr(value))
    elif isinstance(value, bytes):
        kind, value = "binary", base64.b64encode(value).decode()
    elif not isinstance(value, str):
        value = "" if value is None else json_text(value)
    return {"key": key, "type": kind, "value": value}

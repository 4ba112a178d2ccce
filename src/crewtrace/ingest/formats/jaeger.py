"""Reads and writes Jaeger's JSON, as its query API answers and its UI saves and loads."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from crewtrace import conventions as names
from crewtrace.ingest import otlp_json
from crewtrace.ingest.content import parsed
from crewtrace.ingest.otlp_encoder import key_values, to_json_request
from crewtrace.model.span import STATUS_ERROR, Attributes, Span, Unreadable, json_text, untagged

Json = dict[str, Any]

NO_SERVICE = "OTLPResourceNoServiceName"  # Jaeger's name for a resource that has none

KINDS = {1: "internal", 2: "server", 3: "client", 4: "producer", 5: "consumer"}
STATUSES = {1: "OK", STATUS_ERROR: "ERROR"}
_SAFE_INTEGER = 2**53 - 1  # Jaeger writes larger ones as text, for JavaScript's sake
# Tags that stand for fields of an OTLP span.
_FIELD_TAGS = frozenset(
    {"span.kind", "error", "otel.status_code", "otel.status_description", "w3c.tracestate"}
    | {"otel.scope.name", "otel.scope.version", "otel.library.name", "otel.library.version"}
    | {"internal.span.format"}
)
_LISTS = (names.CUT, names.RUN_BLIND, names.FINISH_REASONS)  # Jaeger turns a list into JSON text
_REMAINDER = "crewtrace.ingest.v1"


def to_jaeger(spans: Sequence[Span]) -> Json:
    """Convert one trace to what Jaeger would give had it received the spans over OTLP."""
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
        "span.kind": KINDS.get(span.span_kind),
        "otel.status_code": STATUSES.get(span.status_code),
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


def to_exact_jaeger(spans: Sequence[Span]) -> Json:
    """Convert a trace losslessly, with what Jaeger has no place for in a member that it ignores."""
    trace = to_jaeger(spans)
    for span, converted in zip(spans, trace["spans"], strict=True):
        changed = {
            key: value
            for key, value in span.attributes.items()
            if key in _FIELD_TAGS or key in _LISTS or not isinstance(value, str | int | float)
        }
        converted[_REMAINDER] = to_json_request([replace(span, attributes=changed)])
    return trace


def spans_in(trace: Json) -> list[Span] | None:
    if "data" in trace and (errors := trace.get("errors")):
        raise Unreadable(f"not traces but an error from Jaeger: {errors!r:.200}")
    if "spans" not in trace or not ("traceID" in trace or "processes" in trace):
        return None
    with otlp_json.faults_as_unreadable("Jaeger JSON"):
        return [_named_on_fault(span, trace) for span in trace["spans"]]


def _named_on_fault(span: Json, trace: Json) -> Span:
    try:
        with otlp_json.faults_as_unreadable("Jaeger JSON"):
            return _span_from(span, span.get("process") or trace["processes"][span["processID"]])
    except Unreadable as error:
        raise Unreadable(f"{error}, in the span {span.get('spanID')!r:.40}") from None


def _span_from(span: Json, process: Json) -> Span:
    tags = _values(span.get("tags"))
    attributes = {key: value for key, value in tags.items() if key not in _FIELD_TAGS}
    for key in _LISTS:
        if isinstance(text := attributes.get(key), str):
            attributes[key] = parsed(text)[1]
    resource = {"service.name": process["serviceName"], **_values(process.get("tags"))}
    scope = {
        field: tags.get(f"otel.scope.{field}") or tags.get(f"otel.library.{field}")
        for field in ("name", "version")
    }
    fields = _fields(span, tags) | {"attributes": key_values(attributes)}
    read = otlp_json.decode_one(fields, key_values(resource), scope)
    if _REMAINDER not in span:
        return read
    (exact,) = otlp_json.decode(span[_REMAINDER])
    known = read.attributes | exact.attributes
    return replace(exact, attributes={key: known[key] for key in tags if key in known})


def _fields(span: Json, tags: Attributes) -> Json:
    trace_id = span["traceID"].zfill(32)  # Jaeger leaves out leading zeros
    links = [
        {"traceId": to["traceID"].zfill(32), "spanId": to["spanID"].zfill(16)}
        for to in sorted(span.get("references") or (), key=lambda to: to["refType"] != "CHILD_OF")
    ]
    parent = next((link for link in links if link["traceId"] == trace_id), {})
    start_ns = int(span["startTime"]) * 1000
    failed = tags.get("error") in (True, "true")
    return {
        "traceId": trace_id,
        "spanId": span["spanID"].zfill(16),
        "parentSpanId": parent.get("spanId") or span.get("parentSpanID", "").zfill(16),
        "name": span.get("operationName"),
        "kind": tags["span.kind"] if tags.get("span.kind") in KINDS.values() else None,
        "startTimeUnixNano": start_ns,
        "endTimeUnixNano": start_ns + int(span.get("duration") or 0) * 1000,
        "status": {
            "code": STATUS_ERROR if failed else tags.get("otel.status_code"),
            "message": tags.get("otel.status_description"),
        },
        "traceState": tags.get("w3c.tracestate"),
        "events": [_event_from(log) for log in span.get("logs") or ()],
        "links": [link for link in links if link is not parent],
    }


def _event_from(log: Json) -> Json:
    fields = _values(log.get("fields"))
    return {
        "name": str(fields.pop("event", "")),
        "timeUnixNano": int(log.get("timestamp") or 0) * 1000,
        "attributes": key_values(fields),
    }


def _values(tags: list[Json] | None) -> Attributes:
    return {tag["key"]: _value(tag.get("type"), tag.get("value")) for tag in tags or ()}


def _value(kind: str | None, value: Any) -> Any:
    if kind == "int64":
        return int(value)
    if kind == "float64":
        return float(value)
    return {"$bytes": value} if kind == "binary" else value

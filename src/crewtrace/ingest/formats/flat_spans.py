"""Reads spans that are each one object or row, as Phoenix, any-agent and SDKs save them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from crewtrace import conventions as names
from crewtrace.ingest import otlp_json
from crewtrace.ingest.dialects import openinference
from crewtrace.ingest.dialects.values import structured
from crewtrace.ingest.formats.records import (
    Json,
    Record,
    as_written,
    hex_id,
    is_set,
    nanoseconds,
    objects_in,
    span_of,
    unit_of,
)
from crewtrace.ingest.otlp_encoder import key_values
from crewtrace.model.span import Attributes, Span, Unreadable
from crewtrace.times import length_ns

START = ("start_time", "start_time_unix_nano", "start_time_ns", "started_at", "start", "timestamp")
_END = ("end_time", "end_time_unix_nano", "end_time_ns", "ended_at", "end")
_LENGTHS = {"duration_ns": 1, "duration_nano": 1, "duration_ms": 10**6, "latency_ms": 10**6}
_PARENT = ("parent_span_id", "parent_id", "parent", "parent_span_context")
_CHILDREN = ("spans", "child_spans", "children")
_OTEL_KINDS = ("INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
_OPENINFERENCE_KINDS = (
    *("LLM", "TOOL", "AGENT", "CHAIN", "RETRIEVER", "EMBEDDING", "RERANKER", "GUARDRAIL"),
    "EVALUATOR",
)
_STATUS_CODES = {"OK": 1, "1": 1, "ERROR": 2, "2": 2}
# Attributes whose value is an object. Any other object is dotted names that an export nested.
_WHOLE = re.compile(
    r"metadata|mlflow\.(span\w+|chat\.\w+)|crewtrace\.(inputs|output|definition|flow\.state)"
    r"|.*\.(value|arguments|args|result|\w*parameters|metadata|messages|system_instructions"
    r"|definitions|usage_details|cost_details)|.*\..*\.(input|output)"
)
_ISO_LENGTH = TypeAdapter(timedelta)


def spans_in(document: Json) -> list[Span] | None:
    """Read a span with those nested in it, or an object that holds a trace's spans."""
    with otlp_json.faults_as_unreadable("a span"):
        found = list(_rows(document, None))
        answer = as_written(document.get("final_output"))  # any-agent's
        return [_span(row, trace_id, answer) for row, trace_id in found] or None


def _rows(fields: Json, trace_id: object) -> Iterator[tuple[Record, object]]:
    row = Record(fields)
    trace_id = _id(row, "trace_id") or trace_id
    children = [child for name in _CHILDREN for child in objects_in(row.get(name))]
    has_id = _id(row, "span_id") is not None or (row.has("id") and not row.has("spans"))
    if trace_id is not None and has_id and row.get(*START) is not None:
        yield row, trace_id
        children = [{"parent_span_id": _own_id(row)} | child for child in children]
    elif isinstance(data := row.get("data"), dict):  # as MLflow saves a trace
        children.append(data)
    found = [list(_rows(child, trace_id)) for child in children]
    if any(found) and not all(found):
        raise Unreadable(f"span {found.index([]) + 1} has no trace id, span id or start time")
    yield from (each for rows in found for each in rows)


def _id(row: Record, name: str) -> Any:
    context = structured(row.get("context", "span_context"))
    inner = Record(context).get(name) if isinstance(context, dict) else None
    return row.get(f"context.{name}", name) if inner is None else inner


def _own_id(row: Record) -> Any:
    return row.get("id") if (stated := _id(row, "span_id")) is None else stated


def _span(row: Record, trace_id: object, answer: str | None) -> Span:
    parent = row.get(*_PARENT)
    parent = Record(parent).get("span_id") if isinstance(parent, dict) else parent
    attributes = _attributes(row)
    kinds = [re.split("[._]", str(row.get(name)).upper())[-1] for name in ("span_kind", "kind")]
    if stated := next((kind for kind in kinds if kind in _OPENINFERENCE_KINDS), None):
        attributes.setdefault(openinference.MARK, stated)
    if answer is not None and hex_id(parent, 16) is None:
        attributes.setdefault(names.OUTPUT, answer)
    resource = structured(row.get("resource", "resource_attributes"))
    resource = resource if isinstance(resource, dict) else {}
    scope = Record(structured(row.get("scope", "instrumentation_scope")) or {})
    start = nanoseconds(row.get(*START))
    return span_of(
        (trace_id, _own_id(row), parent),
        row.get("name", "span_name", "operation_name"),
        (start, nanoseconds(row.get(*_END)) or _end(row, start)),
        attributes,
        resource=_flat(resource.get("attributes", resource)),
        scope={
            "name": scope.get("name") or row.get("scope_name"),
            "version": as_written(scope.get("version") or row.get("scope_version")),
        },
        schema=resource.get("schema_url"),
        kind=next((kind for kind in kinds if kind in _OTEL_KINDS), None),
        status=_status(row),
        events=[_event(Record(event)) for event in objects_in(structured(row.get("events")))],
        links=[_link(Record(link)) for link in objects_in(structured(row.get("links")))],
    )


def _end(row: Record, start: int) -> int:
    """Work out the end from a length of time, or give 0 for a span that is still open."""
    for name, unit in _LENGTHS.items():
        if row.has(name):
            return start + round(float(row.get(name)) * unit)
    if (length := row.get("duration")) is None:
        return 0
    if str(length).startswith("P"):
        return start + length_ns(_ISO_LENGTH.validate_python(length))
    # Zipkin and JavaScript count it as they count the start, and ClickHouse in nanoseconds.
    if like_start := unit_of(row.get(*START)) or "Duration" in row.fields:
        return start + int(Decimal(str(float(length))) * like_start)
    raise Unreadable(
        f"the duration {length!r:.40} has no unit. Name it duration_ms, or give end_time"
    )


def _status(row: Record) -> Json:
    stated = structured(row.get("status"))
    status = Record(stated if isinstance(stated, dict) else {"code": stated})
    code = status.get("status_code", "code") or row.get("status_code")
    message = status.get("description", "message") or row.get("status_message")
    word = re.split("[._]", str(code).upper())[-1]
    return {"code": _STATUS_CODES.get(word), "message": message}


def _attributes(row: Record) -> Attributes:
    found = _flat(structured(row.get("attributes", "span_attributes")))
    if not found and isinstance(tags := row.get("tags"), dict):  # Zipkin's
        found = _flat(tags)
    columns = {}
    for name, value in row.fields.items():
        if name.lower().startswith("attributes.") and is_set(value):
            key = (name if name[0].islower() else name.lower()).partition(".")[2]
            columns[key] = (
                value if _WHOLE.fullmatch(key) and key != "metadata" else structured(value)
            )
    return found | _flat(columns)


def _flat(attributes: Any) -> Attributes:
    """Give attributes under their dotted names, from an object or from OTLP's list of pairs."""
    if isinstance(attributes, list):
        if all(isinstance(pair, dict) for pair in attributes):
            return otlp_json.attributes_of({"attributes": attributes})
        attributes = dict(attributes)  # Parquet gives a map as pairs
    return dict(pair for key, value in (attributes or {}).items() for pair in _dotted(key, value))


def _dotted(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    is_nested = isinstance(value, dict) or (value and objects_in(value) == value)
    if not is_nested:
        if value == "" or is_set(value):
            yield key, value
    elif _WHOLE.fullmatch(key):
        yield key, as_written(value)
    else:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _dotted(f"{key}.{name}", item)


def _event(event: Record) -> Json:
    return {
        "name": event.get("name"),
        "timeUnixNano": nanoseconds(event.get("timestamp", "time", "time_unix_nano")),
        "attributes": key_values(_flat(event.get("attributes"))),
    }


def _link(link: Record) -> Json:
    return {
        "traceId": hex_id(_id(link, "trace_id"), 32),
        "spanId": hex_id(_id(link, "span_id"), 16),
        "attributes": key_values(_flat(link.get("attributes"))),
    }

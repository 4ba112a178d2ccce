"""Reads what Python's ConsoleSpanExporter prints, amid whatever else the program logs."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any

from pydantic import AwareDatetime, TypeAdapter

from crewtrace.ingest import otlp_json
from crewtrace.ingest.otlp_encoder import key_values
from crewtrace.model.span import Span, Unreadable

Json = dict[str, Any]

MOST_BYTES = 64 << 20  # of one span

_MARK = re.compile(rb'"context": ?\{(?:\r?\n[^"\n]*)?"trace_id": ?"0x')
_IN_A_LIST = re.compile(rb"\s*\[\s*\{")
_ON_ONE_LINE = re.compile(rb'\{"name": ?"(?:[^"\\]|\\.){0,2000}", ?"context": ?\{"trace_id"')
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_TIME = TypeAdapter(AwareDatetime)


def recognises(head: bytes) -> bool:
    return _MARK.search(head) is not None and _IN_A_LIST.match(head) is None


def read(stream: io.BufferedReader) -> Iterator[list[Span] | Unreadable]:
    found = False
    for number, text in _printed(stream):
        found = True
        if len(text) > MOST_BYTES:
            yield Unreadable(
                f"line {number}: a span of more than {MOST_BYTES >> 20} MB in one piece"
            )
            continue
        try:
            yield spans_in(json.JSONDecoder().raw_decode(text.decode())[0]) or []
        except (ValueError, RecursionError):
            yield Unreadable(f"line {number}: the span that starts here is cut short or damaged")
        except Unreadable as error:
            yield Unreadable(f"line {number}: {error}")
    if not found:
        yield Unreadable(
            "no traces found. Expected OTLP protobuf, a Parquet export, or UTF-8 text: OTLP, Tempo"
            " or Jaeger JSON, or the output of Python's ConsoleSpanExporter"
        )


def _printed(stream: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    """Yield each span's first line number and text, without Docker's or a logger's prefix."""
    before = b""
    body = bytearray()
    start = margin = 0
    for number, line in enumerate(iter(lambda: stream.readline(MOST_BYTES + 1), b""), 1):
        if line.isspace():
            continue
        if (new_margin := _margin(before, line)) is not None and (not body or new_margin <= margin):
            if b'"context"' in body:
                yield start, bytes(body)
            body, start, margin = bytearray(b"{"), number - 1, new_margin
        own = line[margin:]
        if body and (own.startswith(b"}") or len(body) > MOST_BYTES):
            if b'"trace_id"' in body:  # or it is some other JSON that the program printed
                yield start, bytes(body + b"}")
            body.clear()
        elif body and own[:1].isspace() and own.lstrip()[:1] in b'"{}[]-0123456789tfnNI':
            body += own
        elif found := _ON_ONE_LINE.search(line):
            yield number, line[found.start() :]
        before = line.removeprefix(codecs.BOM_UTF8)
    if b'"context"' in body:
        yield start, bytes(body)


def _margin(before: bytes, line: bytes) -> int | None:
    """Return the width of the lines' prefix, when these two start an object as a span's starts."""
    if b'"name": ' not in line or not (opening := before.rstrip()).endswith(b"{"):
        return None
    width = len(opening) - 1
    # A prefix may be on the first line alone, as when other output had no line end.
    is_on_both = not opening[:width].strip() or not line.lstrip().startswith(b'"name": ')
    margin = width if is_on_both else 0
    if opening[:width].endswith(b'": ') or not line[margin:].lstrip().startswith(b'"name": '):
        return None
    return margin


def spans_in(span: Json) -> list[Span] | None:
    if not isinstance(span.get("context"), dict) or "start_time" not in span:
        return None
    with otlp_json.faults_as_unreadable("ConsoleSpanExporter output"):
        status, resource = span.get("status") or {}, span.get("resource") or {}
        fields = _link(span) | {
            "parentSpanId": (span.get("parent_id") or "").removeprefix("0x"),
            "name": span.get("name"),
            "kind": (span.get("kind") or "").removeprefix("SpanKind."),
            "startTimeUnixNano": _nanoseconds(span["start_time"]),
            "endTimeUnixNano": _nanoseconds(span.get("end_time")),
            "status": {"code": status.get("status_code"), "message": status.get("description")},
            "events": [_event(event) for event in span.get("events") or ()],
            "links": [_link(link) for link in span.get("links") or ()],
        }
        described = key_values(resource.get("attributes", resource) or {})
        return [otlp_json.decode_one(fields, described, {}, resource.get("schema_url"))]


def _link(holder: Json) -> Json:
    return {
        "traceId": holder["context"]["trace_id"].removeprefix("0x"),
        "spanId": holder["context"]["span_id"].removeprefix("0x"),
        "attributes": key_values(holder.get("attributes") or {}),
    }


def _event(event: Json) -> Json:
    return {
        "name": event.get("name"),
        "timeUnixNano": _nanoseconds(event.get("timestamp")),
        "attributes": key_values(event.get("attributes") or {}),
    }


def _nanoseconds(text: str | None) -> int:
    if not text:
        return 0
    try:
        return (_TIME.validate_python(text) - _EPOCH) // timedelta(microseconds=1) * 1000
    except ValueError:
        raise Unreadable(f"{text!r:.60} is not an ISO 8601 time with a zone") from None

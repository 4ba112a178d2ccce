"""Wraps open spans in an OTLP request that has no spans, and unwraps them.

OTLP cannot amend a span, so a back end that was sent an open one would show it twice. Here they
are the value of a scope's attribute, which only the sidecar reads.
"""

from __future__ import annotations

import time
from dataclasses import replace

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from crewtrace import conventions as names
from crewtrace.ingest import otlp_proto
from crewtrace.model.heartbeat import Heartbeat
from crewtrace.model.span import Span, Unreadable

_SCOPE = "crewtrace.heartbeat"
_OPEN_SPANS = "crewtrace.open_spans"


def wrapped(open_spans: ExportTraceServiceRequest) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    by_resource = request.resource_spans.add(resource=open_spans.resource_spans[0].resource)
    scope = by_resource.scope_spans.add().scope
    scope.name = _SCOPE
    scope.attributes.add(key=_OPEN_SPANS).value.bytes_value = open_spans.SerializeToString()
    return request


def unwrapped(payload: bytes) -> tuple[bytes, list[Span]]:
    """Split a request that has just arrived into the rest of it and its open spans."""
    if _OPEN_SPANS.encode() not in payload:
        return payload, []
    try:
        request = ExportTraceServiceRequest.FromString(payload)
    except DecodeError as error:
        raise Unreadable(f"not OTLP protobuf: {error}") from error
    spans = []
    for by_resource in request.resource_spans:  # a proxy may have joined several requests
        for scope in (each.scope for each in by_resource.scope_spans):
            if scope.name == _SCOPE:
                for pair in scope.attributes:
                    spans += otlp_proto.decode(pair.value.bytes_value)[0]
                del scope.attributes[:]
    return request.SerializeToString(), [_by_our_clock(s) for s in spans if s.end_ns is None]


def _by_our_clock(span: Span) -> Span:
    """Count a run's time to live from now, since its machine's clock may be far from ours."""
    if (beat := Heartbeat.of(span.attributes)) is None:
        return span
    beat = beat._replace(dead_ns=time.time_ns() + beat.dead_ns - beat.heard_ns)
    return replace(span, attributes=span.attributes | {names.HEARTBEAT: list(beat)})

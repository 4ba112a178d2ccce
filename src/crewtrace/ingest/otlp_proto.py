"""OTLP protobuf to spans."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from crewtrace.ingest.wire import request_class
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

# Spans repeat their attributes and origin, so those stay encoded and are looked up.
# The fields that few spans have are left out, and so are kept as unknown ones.
_Request = request_class(
    Request="1 by_resource ByResource*",
    ByResource="1 resource bytes*, 2 by_scope ByScope*, 3 schema text",
    ByScope="1 scope bytes*, 2 spans Span*, 3 schema text",
    Span="1 trace_id bytes, 2 id bytes, 4 parent_id bytes, 5 name text, 6 kind enum, "
    "7 start_ns time, 8 end_ns time, 9 attributes bytes*, 15 status Status, 16 flags flags",
    Status="2 message text, 3 code enum",
)
_MOST_KNOWN, _LONGEST_KNOWN = 4096, 100


class _KnownPairs(dict[bytes, tuple[str, Any]]):
    """Remembers each attribute that is not large. Nobody may change a value that it gives."""

    def __missing__(self, encoded: bytes) -> tuple[str, Any]:
        pair = KeyValue.FromString(encoded)
        decoded = pair.key, _value(pair.value)
        if len(encoded) <= _LONGEST_KNOWN:
            if len(self) >= _MOST_KNOWN:
                self.clear()
            self[encoded] = decoded
        return decoded


_pair = _KnownPairs().__getitem__


def decode(payload: bytes) -> tuple[list[Span], int]:
    """The spans of an ExportTraceServiceRequest, and how many had an invalid id or time."""
    read: list[Span | None] = []
    try:
        for by_resource in _Request.FromString(payload).by_resource:
            for by_scope in by_resource.by_scope:
                # A message may be sent in several parts.
                resource, scope = b"".join(by_resource.resource), b"".join(by_scope.scope)
                origin = _origin(resource, by_resource.schema, scope, by_scope.schema)
                read += [_span(span, origin) for span in by_scope.spans[:]]
    except DecodeError as error:
        raise Unreadable(f"not OTLP protobuf: {error}") from error
    spans = [span for span in read if span is not None]
    return spans, len(read) - len(spans)


@lru_cache(maxsize=4)
def _origin(its_resource: bytes, resource_schema: str, its_scope: bytes, scope_schema: str) -> str:
    resource, scope = Resource.FromString(its_resource), InstrumentationScope.FromString(its_scope)
    return json_text(
        present(
            resource=_attributes(resource.attributes),
            resource_schema=resource_schema,
            resource_dropped=resource.dropped_attributes_count,
            scope=scope.name,
            scope_version=scope.version,
            scope_attributes=_attributes(scope.attributes),
            scope_schema=scope_schema,
            scope_dropped=scope.dropped_attributes_count,
        )
    )


def _span(span: Any, origin: str) -> Span | None:
    trace_id, span_id, parent_id = span.trace_id, span.id, span.parent_id
    start_ns, end_ns, status = span.start_ns, span.end_ns, span.status
    sound_ids = len(trace_id) == 16 and len(span_id) == 8 and any(trace_id) and any(span_id)
    if not sound_ids or start_ns > LATEST_NS or end_ns > LATEST_NS:
        return None
    if UnknownFieldSet(span):
        extras = _extras(trace_pb2.Span.FromString(span.SerializeToString()))
    else:
        extras = f'{{"flags":{flags}}}' if (flags := span.flags) else None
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
        dict(map(_pair, span.attributes[:])),
        extras,
        origin,
    )


def _extras(span: trace_pb2.Span) -> str | None:
    extras = present(
        events=[_event(event) for event in span.events],
        links=[_link(link) for link in span.links],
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
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    # Most values are text, and asking for it is quicker than asking what the value is.
    if usual := value.string_value or value.int_value:
        return usual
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

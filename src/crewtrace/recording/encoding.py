"""Records as a serialised ExportTraceServiceRequest.

Messages merge by concatenation, so what every span has is packed here, and the library encodes
only the rest. That is quicker, and a crew waits for it.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache

from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from crewtrace import conventions as names
from crewtrace.recording.record import Record
from crewtrace.recording.values import Value

_LONGEST_KEPT, _MOST_KEPT = 200, 1024
_BYTES = [bytes([number]) for number in range(256)]
# A field is its tag, then its size unless it is a number, then its data.
_IDS = b"\x0a\x10%b\x12\x08%b"  # of the trace and of the span
_PARENT_ID = b"\x22\x08%b"
_KIND_AND_TIMES = struct.Struct("<BBBQBQ")
_FIRST, _SECOND, _FIFTH, _NINTH = b"\x0a", b"\x12", b"\x2a", b"\x4a"


class Envelope:
    """For the spans of one resource and scope."""

    def __init__(self, resource: Mapping[str, Value], scope: str) -> None:
        self._resource: bytes = ResourceSpans(
            resource=Resource(attributes=_key_values(resource))
        ).SerializeToString()
        self._scope: bytes = ScopeSpans(scope=InstrumentationScope(name=scope)).SerializeToString()

    def around(self, records: Iterable[Record]) -> bytes:
        by_scope = self._scope
        for record in records:
            by_scope += _field(_SECOND, _span(record))
        return _field(_FIRST, self._resource + _field(_SECOND, by_scope))


def _span(record: Record) -> bytes:
    attributes = record.visible_attributes(record.content)
    if record.end_ns is None:
        attributes.pop(names.INPUT_MESSAGES, None)  # the bulk of a run: written once, at the end
    parts = [
        _IDS % (record.trace_id.to_bytes(16, "big"), record.span_id.to_bytes(8, "big")),
        _PARENT_ID % record.parent_id.to_bytes(8, "big") if record.parent_id else b"",
        _field(_FIFTH, record.name.encode()),
        _KIND_AND_TIMES.pack(
            0x30, record.span_kind._value_ + 1, 0x39, record.start_ns, 0x41, record.end_ns or 0
        ),
        *map(_encodings.__getitem__, attributes.items()),
    ]
    if record.error is not None or record.events or record.links:
        parts.append(_unusual_fields(record).SerializeToString())
    return b"".join(parts)


def _unusual_fields(record: Record) -> Span:
    span = Span()
    if (error := record.visible_error(record.content)) is not None:
        span.status.code = Status.STATUS_CODE_ERROR
        span.status.message = error
    for name, time_ns, details in record.events:
        span.events.add(name=name, time_unix_nano=time_ns, attributes=_key_values(details))
    for trace_id, span_id, details in record.links:
        span.links.add(
            trace_id=trace_id.to_bytes(16, "big"),
            span_id=span_id.to_bytes(8, "big"),
            attributes=_key_values(details),
        )
    return span


def _field(tag: bytes, data: bytes) -> bytes:
    if (size := len(data)) < 128:
        return tag + _BYTES[size] + data
    if size < 128 * 128:
        return tag + _BYTES[size & 127 | 128] + _BYTES[size >> 7] + data
    return tag + _varint(size) + data


def _varint(number: int) -> bytes:
    encoded = b""
    while number > 127:
        encoded += _BYTES[number & 127 | 128]
        number >>= 7
    return encoded + _BYTES[number]


class _Encodings(dict[tuple[str, Value], bytes]):
    """Of attributes. Most are short text that was in an earlier span, and those are kept."""

    def __missing__(self, attribute: tuple[str, Value]) -> bytes:
        key, value = attribute
        held = _field(_FIRST, value.encode()) if type(value) is str else _held(value)
        encoded = _field(_NINTH, _key(key) + _field(_SECOND, held))
        if type(value) is str and len(value) < _LONGEST_KEPT:
            if len(self) >= _MOST_KEPT:
                self.clear()
            self[attribute] = encoded
        return encoded


_encodings = _Encodings()


@lru_cache(maxsize=1024)
def _key(key: str) -> bytes:
    return _field(_FIRST, key.encode())


def _held(value: Value) -> bytes:
    """An AnyValue."""
    if type(value) is int and value >= 0:
        return b"\x18" + _varint(value)
    if type(value) is str:
        return _field(_FIRST, value.encode())
    if type(value) is tuple:
        return _field(_FIFTH, b"".join([_field(_FIRST, _held(item)) for item in value]))
    if type(value) is bool:
        return b"\x10" + _BYTES[value]
    encoded: bytes = _any_value(value).SerializeToString()
    return encoded


def _key_values(attributes: Mapping[str, Value]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_any_value(value)) for key, value in attributes.items()]


def _any_value(value: Value) -> AnyValue:
    if isinstance(value, str):
        return AnyValue(string_value=value)
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int):
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    return AnyValue(array_value=ArrayValue(values=[_any_value(item) for item in value]))

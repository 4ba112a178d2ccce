"""One span's data, already safe to write, and its OTLP encoding."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status
from opentelemetry.trace import SpanKind

from crewtrace import conventions as names
from crewtrace.recording import values
from crewtrace.recording.clock import Clock
from crewtrace.recording.faults import swallow
from crewtrace.recording.settings import Content
from crewtrace.recording.values import Value

MOST_EVENTS = 128
_LONGEST_KEPT, _MOST_KEPT = 200, 1024
_KIND_AND_TIMES = struct.Struct("<BBBQBQ")  # each after its tag
_TAGS = [bytes([number << 3 | 2]) for number in range(16)]  # of strings, bytes and messages
Attributes = dict[str, Value]


@dataclass(eq=False, slots=True)
class Record:
    trace_id: int
    span_id: int
    parent_id: int | None
    name: str
    start_ns: int
    content: Content
    span_kind: SpanKind = SpanKind.INTERNAL
    scope: str = names.SCOPE_NAME
    end_ns: int | None = None
    error: str | None = None
    attributes: Attributes = field(default_factory=dict)
    events: list[tuple[str, int, Attributes]] = field(default_factory=list)
    links: list[tuple[int, int, Attributes]] = field(default_factory=list)
    cut: tuple[str, ...] = ()
    as_exported: Attributes | None = None  # attributes that differ outside the local store
    clock: Clock = field(default_factory=Clock)  # one for a whole run

    def set(self, attributes: Mapping[str, Any]) -> None:
        is_all_allowed = self.content == "all"
        for key, value in attributes.items():
            if value is not None and (is_all_allowed or values.is_allowed(key, self.content)):
                try:
                    self.attributes[key], is_cut = values.recorded(key, value)
                except Exception as error:
                    swallow(error, "recording a value")
                    continue
                if is_cut != (key in self.cut):
                    self.cut = tuple(sorted({*self.cut} ^ {key}))

    def add_event(self, name: str, time_ns: int, attributes: Mapping[str, Any] | None) -> None:
        if len(self.events) < MOST_EVENTS and values.is_event_allowed(name, self.content):
            name = values.short_text(name, values.LONGEST_NAME)
            self.events.append((name, time_ns, self.safe(attributes)))

    def safe(self, attributes: Mapping[str, Any] | None) -> Attributes:
        return {
            key: values.recorded(key, value)[0]
            for key, value in (attributes or {}).items()
            if value is not None and values.is_allowed(key, self.content)
        }

    def visible_attributes(self, content: Content) -> Attributes:
        shown = dict(self.attributes)
        if content != self.content:
            shown = {key: value for key, value in shown.items() if values.is_allowed(key, content)}
        if self.cut and (cut := tuple(key for key in self.cut if key in shown)):
            shown[names.CUT] = cut
        return shown

    def visible_error(self, content: Content) -> str | None:
        """Error messages quote arguments and answers, so without content only the type is told."""
        is_tool = self.attributes.get(names.KIND) == "tool"
        if self.error is None or content == "all" or (content == "tools" and is_tool):
            return self.error
        return str(self.attributes.get(names.ERROR_TYPE, "error"))


class Envelope:
    """Makes a serialised ExportTraceServiceRequest of one span.

    Messages merge by concatenation, so what every span has is packed here, and the library encodes
    only the rest. That is quicker, and a crew waits for it.
    """

    def __init__(self, resource: Mapping[str, Value], scope: str) -> None:
        self._resource: bytes = ResourceSpans(
            resource=Resource(attributes=_key_values(resource))
        ).SerializeToString()
        self._scope: bytes = ScopeSpans(scope=InstrumentationScope(name=scope)).SerializeToString()

    def around(self, record: Record) -> bytes:
        span = _span(record)
        by_scope = self._scope + b"\x12" + _varint(len(span))
        by_resource = self._resource + b"\x12" + _varint(len(by_scope) + len(span)) + by_scope
        return b"\x0a" + _varint(len(by_resource) + len(span)) + by_resource + span


def _span(record: Record) -> bytes:
    attributes = record.visible_attributes(record.content)
    if record.end_ns is None:
        attributes.pop(names.INPUT_MESSAGES, None)  # the bulk of a run: written once, at the end
    parts = [
        b"\x0a\x10" + record.trace_id.to_bytes(16, "big"),  # each after its tag and its size
        b"\x12\x08" + record.span_id.to_bytes(8, "big"),
        b"\x22\x08" + record.parent_id.to_bytes(8, "big") if record.parent_id else b"",
        _field(5, record.name.encode()),
        _KIND_AND_TIMES.pack(
            0x30, record.span_kind._value_ + 1, 0x39, record.start_ns, 0x41, record.end_ns or 0
        ),
    ]
    parts += map(_encodings.__getitem__, attributes.items())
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


def _field(number: int, data: bytes) -> bytes:
    return _TAGS[number] + _varint(len(data)) + data


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


class _Encodings(dict[tuple[str, Value], bytes]):
    """Of attributes. Most are short text that was in an earlier span, and those are kept."""

    def __missing__(self, attribute: tuple[str, Value]) -> bytes:
        key, value = attribute
        held = _held(value)
        encoded = _field(9, _key(key) + _varint(len(held)) + held)
        if type(value) is str and len(value) < _LONGEST_KEPT:
            if len(self) >= _MOST_KEPT:
                self.clear()
            self[attribute] = encoded
        return encoded


_encodings = _Encodings()


@lru_cache(maxsize=1024)
def _key(key: str) -> bytes:
    """With the tag of the value that follows."""
    return _field(1, key.encode()) + _TAGS[2]


def _held(value: Value) -> bytes:
    """An AnyValue."""
    if type(value) is str:
        return _field(1, value.encode())
    if type(value) is tuple:
        return _field(5, b"".join([_field(1, _held(item)) for item in value]))
    if type(value) is int and value >= 0:
        return b"\x18" + _varint(value)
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

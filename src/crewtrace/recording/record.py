"""One span's data, already safe to write, and its OTLP encoding."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import starmap
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status, TracesData
from opentelemetry.trace import SpanKind

from crewtrace import conventions as names
from crewtrace.recording import values
from crewtrace.recording.clock import Clock
from crewtrace.recording.faults import shielded
from crewtrace.recording.settings import Content
from crewtrace.recording.values import Value

MOST_EVENTS = 128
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
        for key, value in attributes.items():
            if value is not None and values.is_allowed(key, self.content):
                with shielded("recording a value"):
                    self.attributes[key], is_cut = values.recorded(key, value)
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
        if cut := tuple(key for key in self.cut if key in shown):
            shown[names.CUT] = cut
        return shown

    def visible_error(self, content: Content) -> str | None:
        """Error messages quote arguments and answers, so without content only the type is told."""
        is_tool = self.attributes.get(names.KIND) == "tool"
        if self.error is None or content == "all" or (content == "tools" and is_tool):
            return self.error
        return str(self.attributes.get(names.ERROR_TYPE, "error"))


def envelope(resource: Mapping[str, Value], scope: str) -> bytes:
    """A request that lacks only its span. TracesData is the same on the wire, and needs no gRPC."""
    request = TracesData()
    resource_spans = request.resource_spans.add()
    resource_spans.resource.attributes.extend(_key_values(resource))
    resource_spans.scope_spans.add().scope.name = scope
    return bytes(request.SerializeToString())


def encoded(record: Record, in_envelope: bytes) -> bytes:
    """A serialised ExportTraceServiceRequest of this one span."""
    attributes = record.visible_attributes(record.content)
    if record.end_ns is None:
        attributes.pop(names.INPUT_MESSAGES, None)  # the bulk of a run: written once, at the end
    request = TracesData.FromString(in_envelope)
    span = request.resource_spans[0].scope_spans[0].spans.add()
    # Protobuf messages merge by concatenation, so the attributes that repeat are encoded once.
    span.MergeFromString(b"".join(starmap(_attribute, attributes.items())))
    span.trace_id = record.trace_id.to_bytes(16, "big")
    span.span_id = record.span_id.to_bytes(8, "big")
    if record.parent_id:
        span.parent_span_id = record.parent_id.to_bytes(8, "big")
    span.name = record.name
    span.kind = record.span_kind.value + 1
    span.start_time_unix_nano = record.start_ns
    span.end_time_unix_nano = record.end_ns or 0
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
    return bytes(request.SerializeToString())


def _attribute(key: str, value: Value) -> bytes:
    is_large = isinstance(value, tuple) or (isinstance(value, str) and len(value) > 200)
    return (_cached_attribute.__wrapped__ if is_large else _cached_attribute)(key, value)


@lru_cache(maxsize=1024, typed=True)
def _cached_attribute(key: str, value: Value) -> bytes:
    span = Span()
    if isinstance(value, str):
        span.attributes.add(key=key).value.string_value = value
    else:
        span.attributes.add(key=key, value=_any_value(value))
    return bytes(span.SerializeToString())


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

"""Encodes span records as a frame's payload, which `store.capture_frames` describes and reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from pydantic_core import to_json

from crewtrace import conventions as names
from crewtrace.store.frames import RECORDED
from crewtrace.tracing.record import SpanRecord
from crewtrace.tracing.values import Value


class Envelope:
    """The payload's heading for the spans of one resource and scope."""

    def __init__(self, resource: Mapping[str, Value], scope: str) -> None:
        self._heading = b"%b%b\n" % (RECORDED, to_json((resource, scope)))

    def around(self, records: Iterable[SpanRecord]) -> bytes:
        return self._heading + to_json([*map(_row, records)])


def _row(record: SpanRecord) -> tuple[object, ...]:
    attributes = record.visible_attributes(record.content)  # a copy: other threads may add more
    if record.end_ns is None:
        attributes.pop(names.INPUT_MESSAGES, None)  # the bulk of a run: written once, at the end
    return (
        record.trace_id,
        record.span_id,
        record.parent_id,
        record.name,
        record.span_kind._value_ + 1,  # as OTLP numbers them
        record.start_ns,
        record.end_ns,
        None if record.error is None else record.visible_error(record.content),
        attributes,
        record.events,
        record.links,
    )

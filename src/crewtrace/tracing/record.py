"""Holds one span's data, already safe to write, and the clock that times it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.trace import SpanContext, SpanKind, TraceState

from crewtrace import conventions as names
from crewtrace.model.span import LATEST_NS
from crewtrace.tracing import values
from crewtrace.tracing.faults import swallow
from crewtrace.tracing.settings import Content
from crewtrace.tracing.values import Value

MOST_EVENTS = 128
Attributes = dict[str, Value]


class Clock:
    """A run's clock, which follows the system's forwards, as after a sleep, but never back.

    Order and durations must hold when the system's clock is set back.
    """

    __slots__ = ("_offset_ns",)

    def __init__(self) -> None:
        self._offset_ns = time.time_ns() - time.perf_counter_ns()

    def now_ns(self) -> int:
        wall_ns, steady_ns = time.time_ns(), time.perf_counter_ns()
        if wall_ns - steady_ns > self._offset_ns:
            self._offset_ns = wall_ns - steady_ns
        return steady_ns + self._offset_ns


@dataclass(eq=False, slots=True)
class SpanRecord:
    trace_id: str  # ids are in hexadecimal
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int
    content: Content
    clock: Clock = field(default_factory=Clock)  # one for a whole run
    trace_state: TraceState | None = None
    span_kind: SpanKind = SpanKind.INTERNAL
    scope: str = names.SCOPE_NAME
    end_ns: int | None = None
    error: str | None = None
    attributes: Attributes = field(default_factory=dict)
    events: tuple[tuple[str, int, Attributes], ...] = ()
    links: tuple[tuple[str, str, Attributes], ...] = ()
    cut: tuple[str, ...] = ()
    as_exported: Attributes | None = None  # attributes that differ outside the local store

    @staticmethod
    def at_the_top(content: Content, outside: SpanContext | None) -> SpanRecord:
        """Start a record now, in a new trace or under the application's span."""
        clock = Clock()
        ids = os.urandom(16).hex(), os.urandom(8).hex()
        record = SpanRecord(*ids, None, "", clock.now_ns(), content, clock)
        if outside:
            record.trace_id, record.parent_id = ids_of(outside)
            record.trace_state = outside.trace_state
        return record

    def beneath(self, between: SpanRecord | None) -> SpanRecord:
        """Start a child's record now. Only a stored span of this trace can come between them."""
        above = between if between and between.trace_id == self.trace_id else self
        span_id = os.urandom(8).hex()
        ids, clock = (self.trace_id, span_id, above.span_id), self.clock
        return SpanRecord(*ids, "", clock.now_ns(), self.content, clock, self.trace_state)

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
            time_ns = min(max(int(time_ns), 0), LATEST_NS)  # or its span would be unreadable
            self.events += ((name, time_ns, self.safe(attributes)),)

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
            if names.SCORED_ID in shown:  # a person's own words, which may say anything
                shown.pop(names.SCORE_REASON, None)
        if self.cut and (cut := tuple(key for key in self.cut if key in shown)):
            shown[names.CUT] = cut
        return shown

    def visible_error(self, content: Content) -> str | None:
        """Return the error, or without content only its type, since messages quote content."""
        is_tool = self.attributes.get(names.KIND) == "tool"
        if self.error is None or content == "all" or (content == "tools" and is_tool):
            return self.error
        return str(self.attributes.get(names.ERROR_TYPE, "error"))


def ids_of(span: SpanContext) -> tuple[str, str]:
    return f"{span.trace_id:032x}", f"{span.span_id:016x}"

"""Defines a span as it was sent, whatever the encoding."""

from __future__ import annotations

import base64
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from crewtrace.errors import CrewtraceError

STATUS_ERROR = 2
LATEST_NS = 2**63 - 1
# The second day of 1970. Spans whose times are unknown are placed in it, only to keep their order.
UNTIMED = range(86_400 * 10**9, 172_800 * 10**9)

Attributes = dict[str, Any]


class Unreadable(CrewtraceError):
    """Data that is not OTLP. The message says what is wrong, and the caller adds where."""


@dataclass(slots=True)
class Span:
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    span_kind: int
    start_ns: int
    end_ns: int | None  # None while the span is open
    status_code: int
    status_message: str | None
    attributes: Attributes  # plain JSON values; see `tagged_bytes` and `tagged_double`
    extras: str | None  # JSON: events, links, trace state, flags and dropped counts
    origin: str  # JSON: resource and scope

    def characters(self) -> int:
        """Estimate the span's size from the length of its text."""
        texts = [len(text) for text in self.attributes.values() if type(text) is str]
        return sum(texts) + len(self.extras or "")


def json_text(value: object) -> str:
    return to_json(value).decode()


def present(**fields: Any) -> dict[str, Any]:
    """Return the fields that are set. OTLP does not tell an empty one from an absent one."""
    return {name: value for name, value in fields.items() if value}


def tagged_bytes(value: bytes) -> dict[str, str]:
    return {"$bytes": base64.b64encode(value).decode()}


def tagged_double(value: float) -> float | dict[str, str]:
    """Wrap NaN and infinity in a tagged object, since JSON has neither."""
    return value if math.isfinite(value) else {"$double": repr(value)}


def untagged(value: Any) -> Any:
    """Restore tagged bytes or a tagged double. Members of lists and maps are left alone."""
    if type(value) is dict and len(value) == 1:
        if value.get("$double") in ("nan", "inf", "-inf"):
            return float(value["$double"])
        with suppress(KeyError, TypeError, ValueError):
            if tagged_bytes(data := base64.b64decode(value["$bytes"])) == value:
                return data
    return value


def fuller(kept: Span, other: Span) -> Span:
    """Choose the finished, fuller one of two copies of a span, whichever came first."""
    if (kept.end_ns is None) != (other.end_ns is None):
        return other if kept.end_ns is None else kept
    return kept if kept == other else max(kept, other, key=fullness)


def fullness(span: Span) -> tuple[int, int, str]:
    rest = [getattr(span, name) for name in Span.__slots__ if name != "attributes"]
    text = json_text([sorted(span.attributes.items()), rest])
    return len(span.attributes), len(text), text

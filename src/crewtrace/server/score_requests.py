"""Reads the body of `POST /v1/scores` as the spans that `crewtrace.score` would have sent."""

from __future__ import annotations

import json

from crewtrace import conventions as names
from crewtrace.errors import CrewtraceError
from crewtrace.model.span import Span, Unreadable, json_text
from crewtrace.server.refusal import Refusal
from crewtrace.text import count, one_line
from crewtrace.tracing import scores

MOST_SCORES = 10_000
_KEYS = ("run_id", "trace_id", "name", "value", "reason", "scorer")
_ORIGIN = json_text({"resource": {"service.name": "crewtrace"}, "scope": names.SCOPE_NAME})


def as_spans(body: bytes) -> list[Span]:
    """Read one score or an array of them: all, or none. Raises Unreadable or Refusal."""
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"not JSON: {error}") from None
    entries = sent if isinstance(sent, list) else [sent]
    if len(entries) > MOST_SCORES:
        raise Refusal("too_large", f"send at most {count(MOST_SCORES, 'score')} in a request")
    spans = []
    for number, entry in enumerate(entries, start=1):
        try:
            spans.append(_span(entry))
        except CrewtraceError as error:
            place = f"nothing was stored, because of item {number}: " if entries is sent else ""
            raise Unreadable(f"{place}{error}") from None
    return spans


def _span(entry: object) -> Span:
    if not isinstance(entry, dict):
        raise CrewtraceError("a score is an object with run_id, name and value")
    if unknown := [key for key in entry if key not in _KEYS]:
        raise CrewtraceError(
            f"a score has no key '{one_line(unknown[0], 40)}'. Its keys are {', '.join(_KEYS)}"
        )
    run_id, trace_id, *rest = map(entry.get, _KEYS)
    made = scores.record(scores.attributes(run_id or trace_id, *rest), "all")
    return Span(
        trace_id=made.trace_id,
        span_id=made.span_id,
        parent_id=None,
        name=made.name,
        span_kind=1,
        start_ns=made.start_ns,
        end_ns=made.end_ns,
        status_code=0,
        status_message=None,
        attributes=dict(made.attributes),
        extras=None,
        origin=_ORIGIN,
    )

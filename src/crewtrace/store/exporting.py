"""Stored spans, whole again, with the live verdicts on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

from crewtrace import conventions as names
from crewtrace.otlp.span import Span, json_text, present
from crewtrace.otlp.span_rows import SpanRow, span_from
from crewtrace.store.database import Database
from crewtrace.store.sql_text import is_in

_MOST_RANGES = 16  # DuckDB skips row groups for one range at a time, so each is a query
_SCORES = {"pass": 1.0, "fail": 0.0}


def stored_spans(db: Database, trace_ids: Iterable[str]) -> list[Span]:
    """Every span of these traces, a trace at a time in the order given, each by starting time."""
    order = {trace_id: place for place, trace_id in enumerate(trace_ids)}
    run = db.connection.execute
    traces = run(
        f"SELECT first_ns, last_ns, trace_id FROM stored_traces WHERE {is_in('trace_id', order)}"
        " ORDER BY first_ns"
    ).fetchall()
    rows: list[SpanRow] = []
    for near in _close_in_time(traces):
        firsts, lasts, ids = zip(*near, strict=True)
        rows += map(
            SpanRow._make,
            run(
                f"SELECT {', '.join(SpanRow._fields)} FROM stored_spans"
                f" WHERE start_ns BETWEEN {min(firsts)} AND {max(lasts)}"
                f" AND {is_in('trace_id', ids)}"
            ).fetchall(),
        )
    rows.sort(key=lambda row: (order[row.trace_id], row.start_ns, row.span_id))
    digests = is_in("digest", {row.definition_digest for row in rows if row.definition_digest})
    definitions = dict(
        run(f"SELECT digest, definition FROM stored_definitions WHERE {digests}").fetchall()
    )
    spans = [span_from(row, definitions) for row in rows]
    if verdicts := _verdict_events(db, order):
        for span in spans:
            if events := verdicts.get((span.trace_id, span.span_id)):
                _put_verdicts(span, events)
    return spans


def _close_in_time(traces: list[Any]) -> list[list[Any]]:
    """Cut at the widest gaps, so that a few traces from far apart do not scan all between."""
    if not traces:
        return []
    gaps = {place: traces[place][0] - traces[place - 1][0] for place in range(1, len(traces))}
    wide = [place for place, gap in gaps.items() if gap > 600 * 10**9]
    cuts = sorted(sorted(wide, key=gaps.__getitem__)[1 - _MOST_RANGES :])
    return [traces[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def _verdict_events(db: Database, trace_ids: Iterable[str]) -> dict[tuple[str, str], list[Any]]:
    """By the trace and span id of each run's top span."""
    events = defaultdict(list)
    for trace_id, top, *verdict, end_ns in db.connection.execute(
        "SELECT r.trace_id, root_span_id, rule, severity, verdict, span_id, message, end_ns"
        " FROM stored_verdicts v JOIN stored_runs r USING (run_id, trace_id)"
        f" WHERE {is_in('v.trace_id', trace_ids)} ORDER BY rule"
    ).fetchall():
        events[trace_id, top].append(verdict_event(end_ns, *verdict))
    return events


def verdict_event(
    end_ns: int, rule: str, severity: str, verdict: str, span_id: str | None, message: str | None
) -> dict[str, Any]:
    details = {
        names.EVALUATION_NAME: rule,
        names.EVALUATION_LABEL: verdict,
        names.EVALUATION_VALUE: _SCORES.get(verdict),
        names.EVALUATION_EXPLANATION: message,
        names.RULE_SEVERITY: severity,
        names.RULE_SPAN_ID: span_id,
    }
    attributes = {key: value for key, value in details.items() if value is not None}
    # Timed at the run's end, since viewers leave out an event that is outside its span.
    return present(name=names.EVALUATION_EVENT, time_ns=end_ns, attributes=attributes)


def _put_verdicts(span: Span, events: list[Any]) -> None:
    """A span that was exported and imported again has earlier verdicts, which these replace."""
    extras = from_json(span.extras or "{}")
    others = [
        event
        for event in extras.pop("events", ())
        if names.RULE_SEVERITY not in event.get("attributes", ())
    ]
    span.extras = json_text({"events": others + events, **extras})

"""Turns verdicts and scores into span events for an export, and back into rows on import."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError
from pydantic_core import from_json

from crewtrace import conventions as names
from crewtrace.model.run import RunVerdict
from crewtrace.model.score import IDENTITY, Source
from crewtrace.model.span import Span, json_text, present
from crewtrace.store.protocol import Store
from crewtrace.store.sql_text import is_in

Event = dict[str, Any]
_Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]

_JUDGED_NS = "crewtrace.evaluation.time_ns"  # marks an event that import can put back
_SCORES = {"pass": 1.0, "fail": 0.0}
_SCORE_KEYS = (
    *(names.RUN_ID, "crewtrace.score.kind", "crewtrace.score.subject", names.SCORED_SPAN_ID),
    *(names.EVALUATION_NAME, names.SCORE_SOURCE, names.SCORER),
    *(names.EVALUATION_VALUE, names.EVALUATION_EXPLANATION, _JUDGED_NS),
)
_VERDICT_KEYS = (
    *(names.RUN_ID, names.EVALUATION_NAME, names.RULE_SEVERITY, names.EVALUATION_LABEL),
    *(names.RULE_SPAN_ID, names.EVALUATION_EXPLANATION, _JUDGED_NS),
)


class _Score(NamedTuple):
    run_id: _Id
    kind: str
    subject: str
    span_id: str
    name: str
    source: Source
    scorer: str
    value: FiniteFloat
    reason: str | None
    scored_ns: int


class _Verdict(NamedTuple):
    run_id: _Id
    rule: str
    severity: Literal["error", "warn"]
    verdict: Literal["pass", "fail", "undecided"]
    span_id: str | None
    message: str | None
    checked_ns: int
    trace_id: str


_as_score, _as_verdict = TypeAdapter(_Score).validate_python, TypeAdapter(_Verdict).validate_python


def events_by_run(db: Store, run_ids: Collection[str]) -> dict[str, list[dict[str, Any]]]:
    """Give the attributes of an event for each stored verdict and score, by run id."""
    found = defaultdict(list)
    of_runs = f"WHERE {is_in('run_id', run_ids)} ORDER BY ALL"
    for row in db.rows(f"SELECT {', '.join(_Verdict._fields[:-1])} FROM stored_verdicts {of_runs}"):
        details = dict(zip(_VERDICT_KEYS, row, strict=True))
        found[row[0]].append(details | {names.EVALUATION_VALUE: _SCORES.get(row[3])})
    for row in db.rows(f"SELECT {', '.join(_Score._fields)} FROM stored_scores {of_runs}"):
        found[row[0]].append(dict(zip(_SCORE_KEYS, row, strict=True)))
    return found


def verdict_event(verdict: RunVerdict, end_ns: int) -> Event:
    details = {
        names.EVALUATION_NAME: verdict.rule,
        names.EVALUATION_LABEL: verdict.verdict,
        names.EVALUATION_VALUE: _SCORES.get(verdict.verdict),
        names.EVALUATION_EXPLANATION: verdict.message,
        names.RULE_SEVERITY: verdict.severity,
        names.RULE_SPAN_ID: verdict.span_id,
    }
    return event(end_ns, details)


def event(end_ns: int, details: dict[str, Any]) -> Event:
    attributes = {key: value for key, value in details.items() if value is not None}
    # Timed at the run's end, since viewers leave out an event that is outside its span.
    return present(name=names.EVALUATION_EVENT, time_ns=end_ns, attributes=attributes)


def put(span: Span, events: list[Event]) -> None:
    """Add events to a span, in place of earlier ones on the same topic, as from a sidecar."""
    extras = from_json(span.extras or "{}")
    replaced = set(map(_topic, events))
    others = [old for old in extras.pop("events", ()) if _topic(old) not in replaced]
    span.extras = json_text({"events": others + events, **extras})


def _topic(event: Event) -> str:
    """Name what an event is about. A run's verdicts are one topic, since a check replaces all."""
    attributes = event.get("attributes", {})
    if names.RULE_SEVERITY in attributes:
        return "verdicts"
    return json_text([attributes.get(key) for key in _SCORE_KEYS[: len(IDENTITY)]])


def restore(db: Store, spans: Iterable[Span]) -> None:
    """Move exported judgements from the spans to their tables. What the store has is kept."""
    rows = [
        row
        for span in spans
        if span.extras and _JUDGED_NS in span.extras
        for row in _taken_from(span)
    ]
    _add(db, "stored_verdicts", ("run_id",), {r[:2]: r for r in rows if isinstance(r, _Verdict)})
    given = {row[: len(IDENTITY)]: row for row in rows if isinstance(row, _Score)}
    _add(db, "stored_scores", IDENTITY, given)


def _taken_from(span: Span) -> list[_Score | _Verdict]:
    extras = from_json(span.extras or "{}")
    read = [(each, _row(each, span.trace_id)) for each in extras.pop("events", ())]
    extras = present(events=[each for each, row in read if row is None], **extras)
    span.extras = json_text(extras) if extras else None
    return [row for _, row in read if row]


def _row(event: Event, trace_id: str) -> _Score | _Verdict | None:
    attributes = event.get("attributes", {})
    if type(attributes.get(_JUDGED_NS)) is int:
        with suppress(ValidationError):  # then it is somebody else's, and stays an event
            if names.RULE_SEVERITY in attributes:
                return _as_verdict((*map(attributes.get, _VERDICT_KEYS), trace_id))
            return _as_score(tuple(map(attributes.get, _SCORE_KEYS)))
    return None


def _add(db: Store, table: str, identity: Collection[str], rows: dict[Any, Any]) -> None:
    if not rows:
        return
    of_runs = is_in("run_id", {row.run_id for row in rows.values()})
    stored = set(db.rows(f"SELECT {', '.join(identity)} FROM {table} WHERE {of_runs}"))
    given = (row._asdict() for row in rows.values())
    db.put(table, [row for row in given if tuple(map(row.get, identity)) not in stored])

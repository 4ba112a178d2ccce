"""Stores the scores that arrive among spans. Which one counts does not depend on their order."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from crewtrace import conventions as names
from crewtrace.ingest import score_spans
from crewtrace.ingest.score_spans import TimedScore
from crewtrace.model.score import IDENTITY, Score
from crewtrace.model.span import Span
from crewtrace.store.merge import Added
from crewtrace.store.protocol import Store
from crewtrace.store.sql_text import is_among

_COLUMNS = ", ".join(("scored_ns", *Score._fields))


def merge(db: Store, arrived: Iterable[Span]) -> Added:
    """Merge spans into the store, and put those that are scores in their own table."""
    spans, scores = [], []
    for span in arrived:
        if score := score_spans.read(span):
            scores.append(score)
        else:
            spans.append(span)
    added = db.merge(spans) if spans else Added()
    added.scores = _keep_the_latest(db, scores)
    around_runs = {
        span.trace_id
        for span in spans
        if span.attributes.get(names.RUN_ID, span.trace_id) != span.trace_id
    }
    if trace_ids := around_runs | {each.score.run_id for each in scores}:
        _move_to_runs(db, trace_ids)
    return added


def _keep_the_latest(db: Store, scores: Collection[TimedScore]) -> int:
    if not scores:
        return 0
    stored = _stored(db, is_among({each.score.run_id for each in scores}))
    in_order = sorted([*stored, *scores], key=_order)
    latest = {each.score.identity: each for each in in_order}.values()
    rows = [score._asdict() | {"scored_ns": at} for at, score in set(latest).difference(stored)]
    db.put("stored_scores", rows, key=IDENTITY)
    return len(rows)


def _order(given: TimedScore) -> tuple[int, float, str]:
    return given.scored_ns, given.score.value, given.score.reason or ""


def _move_to_runs(db: Store, trace_ids: Collection[str]) -> None:
    """Give the scores that name a trace to the runs in it, once both are stored."""
    no_run = f"run_id NOT IN (SELECT run_id FROM stored_runs WHERE {is_among(trace_ids)})"
    waiting = _stored(db, f"{is_among(trace_ids)} AND {no_run}")
    if not waiting:
        return
    of_traces = is_among({each.score.run_id for each in waiting}, "trace_id")
    runs: dict[str, list[str]] = {}
    for trace_id, run_id in db.rows(f"SELECT trace_id, run_id FROM stored_runs WHERE {of_traces}"):
        runs.setdefault(trace_id, []).append(run_id)
    # Another writer may have stored the run of that very id meanwhile.
    runs = {trace_id: own for trace_id, own in runs.items() if trace_id not in own}
    moved = [
        TimedScore(at, score._replace(run_id=run_id))
        for at, score in waiting
        for run_id in runs.get(score.run_id, ())
    ]
    if moved:
        _keep_the_latest(db, moved)
        db.put("stored_scores", [], within=is_among(runs))


def _stored(db: Store, condition: str) -> list[TimedScore]:
    rows = db.rows(f"SELECT {_COLUMNS} FROM stored_scores WHERE {condition}")
    return [TimedScore(row[0], Score._make(row[1:])) for row in rows]

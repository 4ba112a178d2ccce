"""Queries what went wrong in the selected runs, and the traits that triage compares."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from crewtrace.model.failures import Trait, TraitKind
from crewtrace.store.protocol import SqlRunner, select
from crewtrace.store.selection import LIVENESS, Selection
from crewtrace.store.sql_text import is_among
from crewtrace.store.user_query import parsed

_LABELS: dict[TraitKind, str] = {
    "commit": "git_commit",
    "experiment": "experiment",
    "definition": "definition_digest",
    "crew": "name",
    "user": "user_id",
}


class FailedCall(NamedTuple):
    run_id: str
    span_id: str
    kind: str  # tool, llm or embedding
    subject: str | None
    error: str | None
    delegation: bool


class BrokenRule(NamedTuple):
    run_id: str
    span_id: str | None
    rule: str
    message: str | None


class RunOutcome(NamedTuple):
    run_id: str
    root_span_id: str | None
    start_ns: int
    user_id: str | None
    has_failed: bool
    error: str | None


def failed_calls(db: SqlRunner, selection: Selection) -> list[FailedCall]:
    """List the selected runs' tool and model calls that failed, in the order that they began."""
    failed = "status = 'error' AND kind IN ('tool', 'llm', 'embedding')"
    source = f"stored_spans WHERE {failed} AND {_spans_of(db, selection)}"
    return select(db, FailedCall, f"{source} ORDER BY start_ns, span_id")


def broken_rules(db: SqlRunner, selection: Selection) -> list[BrokenRule]:
    """List the rules that the live check found the selected runs to break."""
    selected = f"run_id IN (SELECT run_id FROM ({selection.sql()}))"
    return select(db, BrokenRule, f"stored_verdicts WHERE verdict = 'fail' AND {selected}")


def outcomes(db: SqlRunner, selection: Selection, also: Collection[str]) -> list[RunOutcome]:
    """List the selected runs that failed, died or are stuck, and these others, newest first."""
    # In the words of `completes`, so that the rule and the death are one cause.
    error = f"coalesce(error, 'it never ended: it is ' || nullif({LIVENESS}, 'running'))"
    failed = f"(status = 'error' OR {error} IS NOT NULL)"
    source = f"({selection.sql()}) WHERE {failed} OR {is_among(also)}"
    newest_first = f"{source} ORDER BY start_ns DESC, run_id"
    return select(db, RunOutcome, newest_first, has_failed=failed, error=error)


def traffic(db: SqlRunner, selection: Selection, start_ns: int, period_ns: int) -> dict[int, int]:
    """Count the selected runs by the number of the period that they started in."""
    number = f"(start_ns - {start_ns:d}) // {period_ns:d}"
    return dict(db.rows(f"SELECT {number}, count(*) FROM ({selection.sql()}) GROUP BY 1"))


def healthy_sample(
    db: SqlRunner, selection: Selection, affected: Collection[str], most: int
) -> dict[str, int]:
    """Sample the runs that ended well and are not among the affected, each with its start."""
    healthy = f"({selection.sql()}) WHERE status = 'ok' AND NOT ({is_among(affected)})"
    # Some tools' ids begin with the time, but all end at random.
    sample = f"ORDER BY right(run_id, 8), run_id LIMIT {most:d}"
    return dict(db.rows(f"SELECT run_id, start_ns FROM {healthy} {sample}"))


def traits(db: SqlRunner, run_ids: Collection[str]) -> dict[Trait, set[str]]:
    """Find the traits of these runs, each with the runs that have it."""
    selection = Selection().among(run_ids)
    found: dict[Trait, set[str]] = defaultdict(set)
    columns = ", ".join([*_LABELS.values(), "metadata"])
    for listed, *labels, text in db.rows(
        f"SELECT string_agg(run_id, ' '), {columns} FROM ({selection.sql()}) GROUP BY {columns}"
    ):
        ids = set(listed.split())
        for kind, value in zip(_LABELS, labels, strict=True):
            if value:
                found[Trait(kind, value)] |= ids
        for key, value in metadata.items() if isinstance(metadata := parsed(text), dict) else ():
            if isinstance(value, str | int | float):
                shown = str(value).lower() if isinstance(value, bool) else str(value)
                found[Trait("metadata", shown, key)] |= ids
    calls = f"stored_spans WHERE kind IN ('tool', 'llm') AND {_spans_of(db, selection)}"
    for kind, name, listed in db.rows(
        f"SELECT kind, subject, string_agg(run_id, ' ') FROM {calls} GROUP BY kind, subject"
    ):
        if name:
            found[Trait("tool" if kind == "tool" else "model", name)] = set(listed.split())
    return dict(found)


def _spans_of(db: SqlRunner, selection: Selection) -> str:
    if replace(selection, sort=None, ascending=False) == Selection():
        return "run_id IS NOT NULL"
    [(first, last)] = db.rows(f"SELECT min(first_ns), max(last_ns) FROM ({selection.sql()})")
    period = f"start_ns BETWEEN {first or 0} AND {last or 0}"
    return f"{period} AND run_id IN (SELECT run_id FROM ({selection.sql()}))"

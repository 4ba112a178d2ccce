"""What the live check found, and which runs it has yet to judge."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from crewtrace import conventions as names
from crewtrace.store.database import writing
from crewtrace.store.protocol import Store
from crewtrace.store.sql_text import is_in


class RunState(NamedTuple):
    """Changes when more of the run arrives."""

    run_id: str
    spans: int
    status: str
    end_ns: int


class RunVerdict(NamedTuple):
    run_id: str
    trace_id: str
    rule: str
    severity: str
    verdict: str
    span_id: str | None
    message: str | None


_STATE = ", ".join(RunState._fields)


def unchecked(db: Store, most: int) -> list[RunState]:
    """Runs that were never judged, or have changed since. The newest come first."""
    rows = db.rows(
        f"SELECT {_STATE} FROM stored_runs ANTI JOIN stored_checks USING ({_STATE})"
        f" ORDER BY end_ns DESC LIMIT {most:d}"
    )
    return list(map(RunState._make, rows))


def states(db: Store, run_ids: Iterable[str]) -> list[RunState]:
    query = f"SELECT {_STATE} FROM stored_runs WHERE {is_in('run_id', run_ids)}"
    return list(map(RunState._make, db.rows(query)))


def with_absent_parent(db: Store, run_ids: Iterable[str]) -> set[str]:
    """Runs that look whole, but whose top span may be only a step of something still going."""
    runs = f"FROM stored_runs WHERE {is_in('run_id', run_ids)}"
    [(first, last)] = db.rows(f"SELECT min(first_ns), max(last_ns) {runs}")
    rows = db.rows(
        f"SELECT run_id FROM stored_spans WHERE start_ns BETWEEN {first or 0} AND {last or 0}"
        f" AND span_id IN (SELECT root_span_id {runs}) AND outer_span_id IS NOT NULL"
        f" AND kind NOT IN ('crew', 'flow') AND attributes NOT LIKE '%\"{names.RUN_ROOT}\"%'"
    )
    return {run_id for (run_id,) in rows}


def stored(db: Store, run_ids: Iterable[str]) -> dict[str, set[RunVerdict]]:
    by_run = defaultdict(set)
    columns = ", ".join(RunVerdict._fields)
    for row in db.rows(f"SELECT {columns} FROM stored_verdicts WHERE {is_in('run_id', run_ids)}"):
        by_run[row[0]].add(RunVerdict._make(row))
    return dict(by_run)


def save(
    store: str | Path | None, runs: Collection[RunState], verdicts: Collection[RunVerdict]
) -> None:
    """These runs' verdicts replace their earlier ones: all of them, or none."""
    of_runs = is_in("run_id", {run.run_id for run in runs})
    with writing(store) as db, db.transaction():
        now = {"checked_ns": time.time_ns()}
        db.put("stored_verdicts", [each._asdict() | now for each in verdicts], within=of_runs)
        db.put("stored_checks", [run._asdict() for run in runs], key=["run_id"])

"""Reads and saves the live check's verdicts, and finds the runs that it has yet to judge."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from crewtrace import conventions as names
from crewtrace.model.run import RunVerdict
from crewtrace.store.database import writing
from crewtrace.store.protocol import Store, select
from crewtrace.store.selection import LIVENESS, Selection
from crewtrace.store.sql_text import is_among, is_in

# A heartbeat alone changes no state, or a run that hangs would never be judged.
_STATES = f"""(
SELECT run_id, spans, coalesce({LIVENESS}, status) AS status,
    coalesce(progress_ns, end_ns) AS end_ns, coalesce(checksum, 0) AS scores
FROM stored_runs LEFT JOIN (
    SELECT run_id AS scored_id, CAST(sum(scored_ns % 1000000007 + 1) AS BIGINT) AS checksum
    FROM stored_scores WHERE source = 'person' GROUP BY run_id
) given ON scored_id = run_id
) states"""


class RunState(NamedTuple):
    """A run as the live check saw it, which changes when more of it, or a score, arrives."""

    run_id: str
    spans: int
    status: str  # or its liveness, if it has one
    end_ns: int
    scores: int = 0  # a checksum of people's


def states(db: Store, run_ids: Iterable[str]) -> set[RunState]:
    return set(select(db, RunState, f"{_STATES} WHERE {is_in('run_id', run_ids)}"))


def unchecked(db: Store, most: int) -> list[RunState]:
    """List the runs that were never judged, or have changed since, newest first."""
    unjudged = f"{_STATES} ANTI JOIN stored_checks USING ({', '.join(RunState._fields)})"
    return select(db, RunState, f"{unjudged} ORDER BY end_ns DESC LIMIT {most:d}")


def given_up_on(db: Store, run_ids: Iterable[str]) -> set[str]:
    """Find the runs that were dead or stuck when they were last judged."""
    judged = f"status IN ('dead', 'stuck') AND {is_in('run_id', run_ids)}"
    return {run_id for (run_id,) in db.rows(f"SELECT run_id FROM stored_checks WHERE {judged}")}


def with_absent_parent(db: Store, run_ids: Iterable[str]) -> set[str]:
    """Find runs that look whole, but whose top span may be a step of something still going."""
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
    for each in select(db, RunVerdict, f"stored_verdicts WHERE {is_among(run_ids)}"):
        by_run[each.run_id].add(each)
    return dict(by_run)


def checked_ns(db: Store, run_id: str) -> int | None:
    """Say when a run was last given its verdicts."""
    query = f"SELECT max(checked_ns) FROM stored_verdicts WHERE {is_in('run_id', [run_id])}"
    moment: int | None = db.rows(query)[0][0]
    return moment


def awaited(db: Store, selection: Selection) -> int:
    """Count the selected runs that have ended, and that the live check has yet to judge."""
    ended = f"SELECT run_id FROM ({selection.sql()}) WHERE status != 'incomplete'"
    unjudged = f"({ended}) ended ANTI JOIN stored_checks USING (run_id)"
    return int(db.rows(f"SELECT count(*) FROM {unjudged}")[0][0])


def ask_again(store: str | Path | None, run_ids: Collection[str]) -> None:
    """Have the live check judge these runs again. Their verdicts stand until it does."""
    with writing(store) as db, db.transaction():
        db.put("stored_checks", [], within=is_among(run_ids))


def passed_rules(db: Store, selection: Selection) -> set[str]:
    """Name the rules that some selected run passed."""
    passed = f"verdict = 'pass' AND run_id IN (SELECT run_id FROM ({selection.sql()}))"
    return {
        rule for (rule,) in db.rows(f"SELECT DISTINCT rule FROM stored_verdicts WHERE {passed}")
    }


def total_checked(db: Store, selection: Selection) -> int:
    selected = f"run_id IN (SELECT run_id FROM ({selection.sql()}))"
    return int(db.rows(f"SELECT count(*) FROM stored_checks WHERE {selected}")[0][0])


def save(
    store: str | Path | None,
    runs: Collection[RunState],
    verdicts: Collection[RunVerdict],
    *,
    keeping: Collection[str] = (),
    checked: Collection[RunState] | None = None,
) -> None:
    """Replace these runs' earlier verdicts, but for the rules named in `keeping`: all, or none.

    The runs are marked as checked, or only those in `checked` if it is given.
    """
    from crewtrace.store import erased  # slow to import

    stale = is_in("run_id", {run.run_id for run in runs})
    stale += f" AND NOT ({is_in('rule', keeping)})" if keeping else ""
    with writing(store) as db, db.transaction():
        gone = erased.among(db, {run.run_id for run in runs})  # while they were being judged
        runs = [run for run in (runs if checked is None else checked) if run.run_id not in gone]
        verdicts = [each for each in verdicts if each.run_id not in gone]
        now = {"checked_ns": time.time_ns()}
        db.put("stored_verdicts", [each._asdict() | now for each in verdicts], within=stale)
        db.put("stored_checks", [run._asdict() for run in runs], key=["run_id"])

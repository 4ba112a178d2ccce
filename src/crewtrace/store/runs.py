"""Queries stored runs, their labels and their definitions."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeVar

from crewtrace.errors import CrewtraceError
from crewtrace.model.run import Run, RunDetails
from crewtrace.store.protocol import SqlRunner, select
from crewtrace.store.selection import LIVENESS, Selection
from crewtrace.store.sql_text import is_among, literal, prefixes
from crewtrace.text import count, listing

Label = Literal["experiment", "case_id", "name"]
_Run = TypeVar("_Run", bound=Run)


class Period(NamedTuple):
    """The start times of the oldest and the newest of some runs."""

    first_ns: int
    last_ns: int


class Health(NamedTuple):
    runs: int
    incomplete: int
    newest_ns: int  # 0 with no runs
    damaged_frames: int  # that folds had to skip


def find(db: SqlRunner, selection: Selection) -> list[Run]:
    """List the selected runs, oldest first unless the selection sorts them."""
    return read(db, Run, f"({selection.sql()}) ORDER BY {selection.order()}")


def pinned(db: SqlRunner, selection: Selection) -> Selection:
    """Do a selection's text search now, so that several queries do not each repeat it."""
    return (
        replace(selection, search="").among(ids(db, selection)) if selection.search else selection
    )


def details(
    db: SqlRunner, selection: Selection, most_characters: int | None = None
) -> list[RunDetails]:
    """List the selected runs with their content, oldest first."""
    texts = prefixes(most_characters, inputs="inputs", output="output", state="state")
    return read(db, RunDetails, f"({selection.sql()}) ORDER BY start_ns, run_id", **texts)


def read(db: SqlRunner, record: type[_Run], source: str, **expressions: str) -> list[_Run]:
    """Read rows of `stored_runs` as records."""
    found = select(db, record, source, waiting="paused", **expressions)
    if paused := [run for run in found if run.waiting]:
        query = (
            f"SELECT run_id FROM runs WHERE waiting AND {is_among(run.run_id for run in paused)}"
        )
        waiting = {run_id for (run_id,) in db.rows(query)}
        for run in paused:
            run.waiting = run.run_id in waiting
    return found


def one(db: SqlRunner, selection: Selection, prefix: str | None) -> RunDetails:
    """Find the selected run whose id, or else whose trace's id, begins so. None is the newest."""
    selected = f"({selection.sql()}) AS selected"
    among = "in the store" if selection == Selection() else f"among {selection.describe()}"
    if prefix is None:
        for run in details(db, replace(selection, last=1)):
            return run
        raise CrewtraceError(f"There is no run {among}. `crewtrace runs` lists what there is.")
    for column in ("run_id", "trace_id"):
        matching = f"{selected} WHERE starts_with({column}, {literal(prefix)})"
        found = [run_id for (run_id,) in db.rows(f"SELECT run_id FROM {matching} ORDER BY 1")]
        if len(found) == 1:
            return read(db, RunDetails, matching)[0]
        if found:
            raise ambiguous("run", prefix, found)
    raise CrewtraceError(f"There is no run {prefix} {among}. `crewtrace runs` lists their ids.")


def ambiguous(noun: str, prefix: str, found: list[str]) -> CrewtraceError:
    return CrewtraceError(
        f"{prefix} matches {count(len(found), noun)}: {listing(found, 3)}. Give more of the id."
    )


def ids(db: SqlRunner, selection: Selection) -> list[str]:
    return [run_id for (run_id,) in db.rows(f"SELECT run_id FROM ({selection.sql()})")]


def ends(db: SqlRunner, selection: Selection) -> dict[str, int]:
    """Say when each selected run ended, or last made progress."""
    return dict(db.rows(f"SELECT run_id, coalesce(progress_ns, end_ns) FROM ({selection.sql()})"))


def going(db: SqlRunner, selection: Selection, heard_since_ns: int) -> list[str]:
    """List the selected runs that are running. With no heartbeat, those heard from since then."""
    recent = f"status = 'incomplete' AND end_ns > {max(heard_since_ns, 0):d}"
    heard = f"coalesce({LIVENESS} = 'running', {recent})"
    return [run for (run,) in db.rows(f"SELECT run_id FROM ({selection.sql()}) WHERE {heard}")]


def ids_by_trace(db: SqlRunner) -> list[tuple[str, str]]:
    """List the runs that began inside a larger trace, each as that trace's id and its own."""
    return sorted(db.rows("SELECT trace_id, run_id FROM stored_runs WHERE trace_id != run_id"))


def total(db: SqlRunner, selection: Selection) -> int:
    return int(db.rows(f"SELECT count(*) FROM ({selection.sql()})")[0][0])


def period(db: SqlRunner, selection: Selection) -> Period | None:
    [(first, last)] = db.rows(f"SELECT min(start_ns), max(start_ns) FROM ({selection.sql()})")
    return None if first is None else Period(first, last)


def session_start_ns(db: SqlRunner, run_id: str) -> int | None:
    """Say when a run's session began, even if its first runs have been pruned."""
    digest = f"SELECT session_digest FROM stored_runs WHERE run_id = {literal(run_id)}"
    query = f"SELECT min(first_ns) FROM stored_sessions WHERE session_digest IN ({digest})"
    start: int | None = db.rows(query)[0][0]
    return start


def cases(db: SqlRunner) -> list[str]:
    """List every case, with "" if some run has none."""
    return [case for (case,) in db.rows("SELECT DISTINCT coalesce(case_id, '') FROM stored_runs")]


def labels(db: SqlRunner, label: Label) -> list[str]:
    """List every value that runs have for a label, that of the newest run first."""
    query = f"SELECT {label} FROM stored_runs WHERE {label} IS NOT NULL GROUP BY 1"
    return [value for (value,) in db.rows(f"{query} ORDER BY max(start_ns) DESC")]


def definitions(db: SqlRunner, selection: Selection) -> list[dict[str, Any]]:
    """List the definitions of the crews and Flows that the selected runs kicked off."""
    digests = f"SELECT definition_digest FROM ({selection.sql()})"
    rows = db.rows(f"SELECT definition FROM stored_definitions WHERE digest IN ({digests})")
    return [definition for (text,) in rows for definition in json.loads(text)]


def health(db: SqlRunner) -> Health:
    [row] = db.rows(
        "SELECT count(*), count(*) FILTER (status = 'incomplete'), max(start_ns),"
        " (SELECT sum(frames) FROM stored_damage) FROM stored_runs"
    )
    return Health(*(number or 0 for number in row))

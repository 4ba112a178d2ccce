"""Queries what a person needs to move among runs: the choices of a filter, and neighbours."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from crewtrace.model.run import Run, RunDetails
from crewtrace.store import runs
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.selection import Selection
from crewtrace.store.sql_text import is_among, is_in, literal, prefixes

_RECENT_RUNS, _MOST_CHOICES, _LONGEST_CHOICE = 1000, 200, 200
_DAY_NS = 86400 * 10**9
_LONGEST_OPENING = 1000


class Choices(NamedTuple):
    crews: list[str]
    experiments: list[str]
    cases: list[str]
    users: list[str]
    rules: list[str]
    scores: list[str]


class Opening(NamedTuple):
    """Who began a session, and with what."""

    user_id: str | None
    inputs: str | None


class Place(NamedTuple):
    """Where a run stands among the selected ones, newest first."""

    newer_runs: int
    newer: str | None
    older: str | None


def choices(db: SqlRunner) -> Choices:
    """List the labels of the newest runs, and the names of rules and scores."""
    latest = db.rows(
        "SELECT name, experiment, max(start_ns) FROM stored_runs GROUP BY 1, 2"
        f" ORDER BY 3 DESC, 1, 2 LIMIT {_MOST_CHOICES}"
    )
    # There may be as many cases and users as runs, so only a few recent ones are read.
    recent = f"start_ns >= {latest[0][2] - _DAY_NS if latest else 0}"
    sample = db.rows(
        f"SELECT case_id, user_id FROM stored_runs WHERE {recent}"
        f" ORDER BY start_ns DESC, run_id LIMIT {_RECENT_RUNS}"
    )
    named = db.rows(
        "SELECT DISTINCT 'rule' AS of_what, rule AS named FROM stored_verdicts"
        " UNION ALL SELECT DISTINCT 'score', name FROM stored_scores"
    )
    found = [[row[column] for row in rows] for rows in (latest, sample) for column in (0, 1)]
    found += [sorted(name for kind, name in named if kind == own) for own in ("rule", "score")]
    short = ([v for v in dict.fromkeys(own) if v and len(v) <= _LONGEST_CHOICE] for own in found)
    return Choices(*(own[:_MOST_CHOICES] for own in short))


def page(
    db: SqlRunner, selection: Selection, offset: int, limit: int, most_characters: int
) -> list[RunDetails]:
    """List a part of the sorted runs, with the beginning of their content.

    Only ids are sorted. The rest is read from the stretch of the table that has those runs.
    """
    order = f"ORDER BY {selection.order()}"
    part = f"({selection.sql()}) {order} LIMIT {limit:d} OFFSET {offset:d}"
    if not (starts := dict(db.rows(f"SELECT run_id, start_ns FROM {part}"))):
        return []
    within = f"start_ns BETWEEN {min(starts.values())} AND {max(starts.values())}"
    texts = prefixes(most_characters, inputs="inputs", output="output", state="state")
    found = f"stored_runs WHERE {within} AND {is_among(starts)} {order}"
    return runs.read(db, RunDetails, found, **texts)


def place(db: SqlRunner, selection: Selection, run: Run) -> Place:
    """Find a run's neighbours. It need not be selected itself any more."""
    tied = f"start_ns = {run.start_ns} AND run_id > {literal(run.run_id)}"
    newer = f"FROM ({selection.sql()}) WHERE start_ns > {run.start_ns} OR ({tied})"
    nearest = db.rows(f"SELECT run_id {newer} ORDER BY start_ns, run_id LIMIT 1")
    older = runs.ids(db, replace(selection, before=(run.start_ns, run.run_id), last=1))
    return Place(
        db.rows(f"SELECT count(*) {newer}")[0][0],
        nearest[0][0] if nearest else None,
        older[0] if older else None,
    )


def latest_sessions(db: SqlRunner, selection: Selection, limit: int, offset: int) -> list[str]:
    """List the sessions that have a selected run, the latest first."""
    rows = db.rows(
        f"SELECT session_id FROM ({selection.sql()}) WHERE session_id IS NOT NULL GROUP BY 1"
        f" ORDER BY max(start_ns) DESC, 1 LIMIT {limit:d} OFFSET {offset:d}"
    )
    return [session for (session,) in rows]


def openings(db: SqlRunner, sessions: Collection[str]) -> dict[str, Opening]:
    rows = db.rows(
        f"""SELECT session_id, arg_min(user_id, start_ns) FILTER (user_id IS NOT NULL),
            arg_min(substr(inputs, 1, {_LONGEST_OPENING}), start_ns)
        FROM stored_runs WHERE {is_in("session_id", sessions)} GROUP BY 1"""
    )
    return {session: Opening(*rest) for session, *rest in rows}

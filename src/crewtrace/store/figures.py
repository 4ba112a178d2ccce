"""Adds up the selected runs: in all, over time, and by a label."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from crewtrace.model.span import UNTIMED
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.selection import CALLED_MODEL, CRASHED, SORTS, Selection
from crewtrace.store.sql_text import literal

Dimension = Literal["crew", "model", "agent", "user", "session", "experiment"]
_OF_RUNS = {"crew": "name", "user": "user_id", "session": "session_id", "experiment": "experiment"}
_OF_SPANS = {"model": CALLED_MODEL, "agent": "agent"}
_TIMED = f"start_ns NOT BETWEEN {UNTIMED.start} AND {UNTIMED[-1]}"
_ENDED_S = f"CASE WHEN status != 'incomplete' AND {_TIMED} THEN (end_ns - start_ns) / 1e9 END"
_MOST_VERSIONS = 500


class Figures(NamedTuple):
    """The totals of some runs. Times are of those that ended, and None is unknown."""

    runs: int = 0
    crashed: int = 0  # runs that ended in an error, or died
    broken: int = 0  # runs that failed a rule
    median_s: float | None = None
    p95_s: float | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    uncounted: int = 0  # runs whose tokens are not all known
    unpriced: int = 0
    feedback: float | None = None  # the mean over the runs that people scored
    scored: int = 0
    first_ns: int | None = None
    last_ns: int | None = None


class Version(NamedTuple):
    """A crew at one commit and with one definition."""

    first_ns: int
    runs: int
    crew: str | None
    commit: str | None
    definition: str | None


def total(db: SqlRunner, selection: Selection, score: str | None) -> Figures:
    """Add up the runs. `score` names the people's score that counts as feedback."""
    return Figures(*db.rows(f"SELECT {_aggregates()} FROM {_runs(selection, score)}")[0])


def over_time(
    db: SqlRunner, selection: Selection, score: str | None, start_ns: int, period_ns: int
) -> dict[int, Figures]:
    """Add up the runs of each period that has any, by its number."""
    number = f"(start_ns - {start_ns:d}) // {period_ns:d}"
    query = f"SELECT {number}, {_aggregates()} FROM {_runs(selection, score)} GROUP BY 1"
    return _keyed(db.rows(query))


def by(
    db: SqlRunner,
    selection: Selection,
    dimension: Dimension,
    score: str | None,
    limit: int,
    offset: int = 0,
    *,
    newest_first: bool = False,
) -> dict[str, Figures]:
    """Add up the runs of each value, the most used first.

    A model's or an agent's tokens and cost are its own. The rest is of the runs that it was in.
    """
    source, aggregates = _runs(selection, score), _aggregates()
    if (label := _OF_RUNS.get(dimension)) is None:
        parts = f"""SELECT run_id AS part_run, {_OF_SPANS[dimension]} AS part,
            sum({SORTS["tokens"]}) AS part_tokens, sum(cost_usd) AS part_cost
            FROM stored_spans WHERE {selection.span_period()} AND {_OF_SPANS[dimension]} IS NOT NULL
            GROUP BY 1, 2"""
        label, source = "part", f"{source} JOIN ({parts}) parts ON part_run = run_id"
        aggregates = _aggregates("part_tokens", "part_cost")
    order = "max(start_ns)" if newest_first else "count(*)"
    return _keyed(
        db.rows(
            f"SELECT {label}, {aggregates} FROM {source} WHERE {label} IS NOT NULL GROUP BY 1"
            f" ORDER BY {order} DESC, 1 LIMIT {limit:d} OFFSET {offset:d}"
        )
    )


def versions(db: SqlRunner, selection: Selection) -> list[Version]:
    """List the most used versions of the runs' crews, oldest first."""
    rows = db.rows(
        f"SELECT min(start_ns), count(*), name, git_commit, definition_digest"
        f" FROM ({selection.sql()}) GROUP BY 3, 4, 5 ORDER BY 2 DESC LIMIT {_MOST_VERSIONS}"
    )
    return sorted((Version(*row) for row in rows), key=lambda version: version.first_ns)


def _keyed(rows: list[tuple[Any, ...]]) -> dict[Any, Figures]:
    return {key: Figures(*rest) for key, *rest in rows}


def _runs(selection: Selection, score: str | None) -> str:
    return f"""({selection.sql()}) selected
    LEFT JOIN (
        SELECT DISTINCT run_id AS broken_run FROM stored_verdicts WHERE verdict = 'fail'
    ) failed ON broken_run = run_id
    LEFT JOIN (
        SELECT run_id AS scored_run, avg(value) AS given FROM stored_scores
        WHERE source = 'person' AND name = {literal(score or "")} GROUP BY run_id
    ) scored ON scored_run = run_id"""


def _aggregates(tokens: str = SORTS["tokens"], cost: str = "cost_usd") -> str:
    return f"""count(*), count(*) FILTER ({CRASHED}), count(broken_run),
        median({_ENDED_S}), quantile_cont({_ENDED_S}, 0.95),
        CAST(sum({tokens}) AS BIGINT), sum({cost}),
        count(*) FILTER (NOT usage_complete), count(*) FILTER (NOT cost_complete),
        avg(given), count(given), min(start_ns), max(start_ns)"""

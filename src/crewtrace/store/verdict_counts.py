"""Counts the live check's verdicts on the selected runs."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from crewtrace.model.overview import Cell
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.selection import Selection

_CELL = "count(*), count(*) FILTER (verdict = 'fail'), count(*) FILTER (verdict = 'undecided')"


class RuleHistory(NamedTuple):
    severity: str  # as it was last
    periods: dict[int, Cell]  # by number, where the rule applied to some run
    last_failed_ns: int | None


def by_case(db: SqlRunner, selection: Selection) -> dict[str, dict[str, Cell]]:
    """Count them by rule, and then by case, with "" for none."""
    found: dict[str, dict[str, Cell]] = defaultdict(dict)
    query = f"SELECT rule, coalesce(case_id, ''), {_CELL} FROM {_of(selection)} GROUP BY 1, 2"
    for rule, case, *counts in db.rows(query):
        found[rule][case] = Cell(*counts)
    return dict(found)


def over_time(
    db: SqlRunner, selection: Selection, start_ns: int, period_ns: int
) -> dict[str, RuleHistory]:
    found: dict[str, RuleHistory] = {}
    for rule, number, severity, failed_ns, *counts in db.rows(
        f"""SELECT rule, (start_ns - {start_ns:d}) // {period_ns:d}, arg_max(severity, checked_ns),
            max(CASE WHEN verdict = 'fail' THEN start_ns END), {_CELL}
        FROM {_of(selection)} GROUP BY 1, 2 ORDER BY 2"""
    ):
        _, periods, before_ns = found.get(rule) or RuleHistory(severity, {}, None)
        found[rule] = RuleHistory(
            severity, periods | {number: Cell(*counts)}, failed_ns or before_ns
        )
    return found


def _of(selection: Selection) -> str:
    runs = f"SELECT run_id AS judged_run, start_ns, case_id FROM ({selection.sql()})"
    return f"stored_verdicts JOIN ({runs}) selected ON judged_run = run_id"

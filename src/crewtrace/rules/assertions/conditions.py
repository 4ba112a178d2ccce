"""Defines three-valued tests on rows, and the queries that decide and explain them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from crewtrace.rules import missing_data
from crewtrace.rules.assertions.base import Check, Finding
from crewtrace.rules.missing_data import MissingData
from crewtrace.rules.plan import SPAN_ORDER, Row, Runs
from crewtrace.rules.scope import Scope
from crewtrace.text import printable


@dataclass(frozen=True)
class Condition:
    """A three-valued test on one row, and the words for when it is not TRUE."""

    holds: str
    say: Callable[[Any], str]  # why it is FALSE
    actual: str = "NULL"  # SQL for what `say` is given
    doubt: str = "NULL"  # SQL for why it is NULL, and the remedy


class Rows(Protocol):
    def sql(self, reading: str, among: str | None = None) -> str:
        """Give a subquery with the columns that `reading` names, for the rows that meet `among`."""


def every(conditions: Iterable[Condition]) -> str:
    return "(" + (" AND ".join(f"({each.holds})" for each in conditions) or "TRUE") + ")"


def first_doubt(conditions: Iterable[Condition]) -> str:
    cases = "".join(f"WHEN ({each.holds}) IS NULL THEN {each.doubt} " for each in conditions)
    return f"CASE {cases}END" if cases else "NULL"


def decided(rows: Rows, conditions: Sequence[Condition], label: str, kept: str = "run_id") -> str:
    """Give a subquery with `holds` for each row, and `doubt`, which follows the row's `label`."""
    doubts = "".join(f"WHEN holds{n} IS NULL THEN {c.doubt} " for n, c in enumerate(conditions))
    doubt = f"CASE WHEN holds IS NULL THEN {label} || CASE {doubts}END END"
    return _tested(rows, conditions, f"{kept}, holds, CAST({doubt} AS VARCHAR) AS doubt")


def broken_rows(
    runs: Runs,
    rows: Rows,
    conditions: Sequence[Condition],
    columns: str,
    which: str = "NOT holds",
    order: str = SPAN_ORDER,
) -> list[Row]:
    """Fetch these runs' rows that break a condition, or else `which`, for `complaints` to read."""
    names = [f"holds{n}, actual{n}" for n in range(len(conditions))]
    actual = [f"{each.actual} AS actual{n}" for n, each in enumerate(conditions)]
    source = _tested(rows, conditions, ", ".join(["*", *actual]), f"{order}, {columns}", runs)
    return runs.rows_in(source, ", ".join([columns, "holds", *names]), which, order)


def complaints(conditions: Sequence[Condition], row: Row) -> list[str]:
    return [c.say(row[f"actual{n}"]) for n, c in enumerate(conditions) if row[f"holds{n}"] is False]


def _tested(
    rows: Rows,
    conditions: Sequence[Condition],
    columns: str,
    also_read: str = "",
    runs: Runs | None = None,
) -> str:
    own = "".join(f", {each.holds} AS holds{n}" for n, each in enumerate(conditions))
    together = " AND ".join(f"holds{n}" for n in range(len(conditions))) or "TRUE"
    source = rows.sql(f"run_id, {columns}, {also_read}{own}", runs.membership if runs else None)
    # `unnest` keeps DuckDB from pushing a filter down, which spells out each derived column.
    return (
        f"(SELECT {columns} FROM (SELECT *, unnest([{together}]) AS holds "
        f"FROM (SELECT *{own} FROM {source})))"
    )


def holds_for_all(scope: Scope, tested: str, missing: Sequence[MissingData]) -> tuple[str, str]:
    """Give SQL for whether all of a run's `decided` rows hold, and for why that is unknown."""
    # Most hold, and are left out before anything is grouped.
    others = f"(SELECT * FROM {tested} WHERE NOT coalesce(holds, FALSE))"
    broken, unsure = (scope.plan.count(others, each) for each in ("NOT holds", "holds IS NULL"))
    certain = f"{unsure} = 0 AND NOT {missing_data.any_of(missing)}"
    return (
        f"CASE WHEN {broken} > 0 THEN FALSE WHEN {certain} THEN TRUE END",
        missing_data.first_message(missing, scope.plan.tally(others, "min(doubt)", "NULL")),
    )


def each_row(
    scope: Scope,
    rows: Rows,
    conditions: Sequence[Condition],
    missing: Sequence[MissingData],
    order: str = SPAN_ORDER,
) -> Check:
    """Check that the conditions hold for every row. Each complaint follows the row's `label`."""

    def explain(runs: Runs) -> Iterator[Finding]:
        for row in broken_rows(runs, rows, conditions, "label", order=order):
            label = printable(row["label"][:80])
            for complaint in complaints(conditions, row):
                yield Finding(row["run_id"], row["span_id"], label + complaint)

    tested = decided(rows, conditions, "left(label, 80)")
    return Check(*holds_for_all(scope, tested, missing), explain)

"""Checks whose answers are worked out in Python, not SQL."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crewtrace.rules.assertions.base import Check, Finding
from crewtrace.rules.plan import Runs
from crewtrace.rules.scope import Scope


class Answer(NamedTuple):
    run_id: str
    span_id: str | None
    holds: bool | None
    message: str = ""  # why it does not hold, or cannot be decided


def answered(scope: Scope, answers: Iterable[Answer]) -> Check:
    """It holds for a run when all of that run's answers do."""
    plan = scope.plan
    doubts_and_failures = (answer for answer in answers if not answer.holds)
    table = plan.table_of(
        doubts_and_failures, run_id="VARCHAR", span_id="VARCHAR", holds="BOOLEAN", message="VARCHAR"
    )

    def explain(runs: Runs) -> Iterator[Finding]:
        query = (
            f"SELECT run_id, span_id, message FROM {table} WHERE NOT holds AND {runs.membership}"
        )
        return map(Finding._make, plan.db.rows(query))

    failures = plan.count(table, "NOT holds")
    return Check(
        f"CASE WHEN {failures} > 0 THEN FALSE WHEN {plan.count(table)} = 0 THEN TRUE END",
        plan.tally(table, "min(CASE WHEN holds IS NULL THEN message END)", "NULL"),
        explain,
    )

"""Checks made of other checks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from crewtrace.rules.assertions.base import Assertion, Check, Finding
from crewtrace.rules.plan import Runs
from crewtrace.rules.scope import Scope


def all_hold(checks: Sequence[Check], scope: Scope) -> Check:
    """It applies where any part does, and a part that does not apply to a run holds there."""
    parts = [(scope.plan.column(check.holds), check) for check in checks]

    def explain(runs: Runs) -> Iterator[Finding]:
        for holds, check in parts:
            yield from check.explain(runs.where(f"NOT {holds}"))

    doubts = " ".join(f"WHEN {holds} IS NULL THEN {check.doubt}" for holds, check in parts)
    return Check(
        holds=" AND ".join(holds for holds, _ in parts),
        doubt=f"CASE {doubts} END",
        explain=explain,
        applies=" OR ".join(f"({check.applies})" for check in checks),
    )


def compile_all(assertions: Iterable[Assertion], scope: Scope) -> Check:
    return all_hold([assertion.compile(scope) for assertion in assertions], scope)

"""Combines checks with AND and OR."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from crewtrace.rules.assertions.base import Assertion, Check, Finding
from crewtrace.rules.assertions.turns import in_some_turn
from crewtrace.rules.plan import Runs
from crewtrace.rules.scope import Scope


def all_hold(checks: Sequence[Check], scope: Scope) -> Check:
    """Combine checks with AND. It applies where any part does; a part that does not apply holds."""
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


def any_holds(checks: Sequence[Check]) -> Check:
    def explain(runs: Runs) -> Iterator[Finding]:
        reasons: dict[str, dict[int, Finding]] = defaultdict(dict)
        for number, check in enumerate(checks, start=1):
            for finding in check.explain(runs):
                reasons[finding.run_id].setdefault(number, finding)
        for run_id, own in reasons.items():
            listed = " ".join(f"({n}) {finding.message}." for n, finding in own.items())
            span_id = next((finding.span_id for finding in own.values() if finding.span_id), None)
            yield Finding(run_id, span_id, f"no alternative held. {listed[:-1]}")

    doubts = " ".join(f"WHEN ({check.holds}) IS NULL THEN {check.doubt}" for check in checks)
    holds = " OR ".join(f"({check.holds})" for check in checks)
    return Check(holds, f"CASE {doubts} END", explain)


def compile_all(assertions: Iterable[Assertion], scope: Scope) -> Check:
    """Compile assertions together. To trigger a rule or break a ban, one turn is enough."""
    is_one_enough = scope.is_banning and scope.plan.per == "session"
    checks = [
        in_some_turn(each, scope) if is_one_enough and each.reads_each_turn else each.compile(scope)
        for each in assertions
    ]
    return all_hold(checks, scope)


def compile_when(assertions: Iterable[Assertion], scope: Scope) -> Check:
    """Compile a rule's condition, which lets a run off by being false, as a ban does."""
    with scope.negated():
        return compile_all(assertions, scope)

"""Which tools a run must, may and must not call."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Annotated

from pydantic import Field

from crewtrace.rules import gaps, names, quantity
from crewtrace.rules.assertions.base import Assertion, Check, Finding
from crewtrace.rules.assertions.call_table import CallTable
from crewtrace.rules.assertions.combining import all_hold
from crewtrace.rules.assertions.values import Fields, column_names, complaints
from crewtrace.rules.assertions.wording import OUTCOMES, call_text, names_text, tally_text
from crewtrace.rules.fields import ONE_OR_LIST, Model, Names, Times
from crewtrace.rules.plan import Row, Runs
from crewtrace.rules.quantity import UNBOUNDED, Bounds
from crewtrace.rules.scope import SUCCEEDED, Scope
from crewtrace.text import count, one_line

_ONCE_OR_MORE = Bounds(1, float("inf"), "at least 1")


class Attempt(Model):
    tool: Names
    args: Fields = Field(default_factory=dict)

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"tool": value}


class Call(Attempt):
    times: Times = _ONCE_OR_MORE


class Calls(Assertion):
    """The tool succeeded or came from the cache. Failed, blocked and invented calls do not count.

    A list means all of them. In `{tool, times, args}`, `times` is a quantity (at least 1 unless
    given), and `args` holds [values](#values).

    ```yaml
    calls:
      - policy_lookup
      - {tool: issue_refund, times: at most 1, args: {currency: USD}}
    ```
    """

    family = "calls"
    calls: Annotated[tuple[Call, ...], ONE_OR_LIST]

    def compile(self, scope: Scope) -> Check:
        checks = [_called(scope, tool, call) for call in self.calls for tool in call.tool]
        return all_hold(checks, scope)


def _called(scope: Scope, tool: str, call: Call) -> Check:
    table = CallTable(scope, [tool])
    conditions = table.arguments(call.args)
    attempts = table.source(conditions)
    how_many = partial(scope.plan.count, attempts) if call.args else scope.count_calls
    counts = f"({'holds' if call.args else scope.is_tool([tool])} AND {SUCCEEDED})"
    known = scope.plan.column(how_many(counts))
    possible = how_many(f"coalesce({counts}, TRUE)")
    most = f"CASE WHEN {gaps.any_of(gaps.OF_TOOLS)} THEN {UNBOUNDED} ELSE {possible} END"

    def explain(runs: Runs) -> Iterator[Finding]:
        tried = runs.grouped(attempts, f"subject, arguments, outcome, {column_names(conditions)}")
        others = runs.grouped(scope.tool_calls, "subject")
        answers = _last_answers(scope, tool, runs)
        for run in runs.rows(known):
            run_id, times = run["run_id"], run[known]
            good = [c for c in tried[run_id] if c["holds"] and c["outcome"] in ("ok", "cached")]
            wanted = f"{one_line(tool)} succeeded {count(times, 'time')}; expected {call.times}"
            if times > call.times.high:
                yield Finding(run_id, good[max(int(call.times.high), 0)]["span_id"], wanted)
            elif bad := [attempt for attempt in tried[run_id] if attempt not in good]:
                reasons = "".join(f": {text}" for text in complaints(conditions, bad[-1])[:1])
                instead = f"{call_text(bad[-1])} does not count{OUTCOMES[bad[-1]['outcome']]}"
                yield Finding(run_id, bad[-1]["span_id"], f"{wanted}. {instead}{reasons}")
            elif good:
                yield Finding(run_id, good[-1]["span_id"], wanted)
            else:
                instead = f"The run called {tally_text(others[run_id])}"
                yield Finding(
                    run_id, answers.get(run_id), f"{one_line(tool)} was never called. {instead}"
                )

    return Check(call.times.holds(known, most), gaps.first_message(gaps.OF_TOOLS), explain)


def _last_answers(scope: Scope, tool: str, runs: Runs) -> dict[str, str]:
    """Where the call went missing: the last model call of an agent that has the tool."""
    roles = scope.vocabulary.agents_with(scope.named([tool], "tool"))
    globs = [names.template_glob(role) for role in roles]

    def has_tool(call: Row) -> bool:
        return any(names.matches(glob, call["agent"] or "") for glob in globs)

    by_run = runs.grouped(scope.spans("kind = 'llm'"), "agent")
    return {run: max(reversed(calls), key=has_tool)["span_id"] for run, calls in by_run.items()}


def _never(scope: Scope, offends: str, tested: str | None = None, complaint: str = "") -> Check:
    how_many = partial(scope.plan.count, tested) if tested else scope.count_calls
    known, possible = how_many(offends), how_many(f"coalesce({offends}, TRUE)")
    most = f"CASE WHEN {gaps.any_of(gaps.OF_TOOLS)} THEN {UNBOUNDED} ELSE {possible} END"

    def explain(runs: Runs) -> Iterator[Finding]:
        for call in runs.rows_in(
            tested or scope.tool_calls, "subject, arguments, outcome", offends
        ):
            message = f"called {call_text(call)}{OUTCOMES[call['outcome']]}{complaint}"
            yield Finding(call["run_id"], call["span_id"], message)

    return Check(quantity.NONE.holds(known, most), gaps.first_message(gaps.OF_TOOLS), explain)


class NeverCalls(Assertion):
    """No attempt to call any of these tools, whatever its outcome. `args` narrows it.

    ```yaml
    never_calls: [delete_*, {tool: issue_refund, args: {amount: at least 50000}}]
    ```
    """

    family = "calls"
    never_calls: Annotated[tuple[Attempt, ...], ONE_OR_LIST]

    def compile(self, scope: Scope) -> Check:
        checks = []
        if outright := [tool for each in self.never_calls if not each.args for tool in each.tool]:
            checks.append(_never(scope, scope.is_tool(outright)))
        for attempt in self.never_calls:
            if attempt.args:
                table = CallTable(scope, attempt.tool)
                checks.append(_never(scope, "holds", table.source(table.arguments(attempt.args))))
        return all_hold(checks, scope)


class OnlyCalls(Assertion):
    """No attempt to call any other tool, whatever its outcome. Delegation tools are tools too.

    ```yaml
    only_calls: [policy_lookup, claims_*]
    ```
    """

    family = "calls"
    only_calls: Names

    def compile(self, scope: Scope) -> Check:
        complaint = f", which is not {one_line(names_text(self.only_calls), 120)}"
        return _never(scope, f"NOT ({scope.is_tool(self.only_calls)})", complaint=complaint)

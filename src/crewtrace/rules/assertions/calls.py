"""Defines the assertions on which tools a run must, may and must not call."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import Field

from crewtrace.rules import missing_data, names, quantity
from crewtrace.rules.assertions.base import (
    Assertion,
    CallBan,
    CallLimit,
    Check,
    CountBan,
    Finding,
    LiveParts,
)
from crewtrace.rules.assertions.call_table import CALL_LABEL, CallTable
from crewtrace.rules.assertions.combinators import all_hold
from crewtrace.rules.assertions.conditions import broken_rows, complaints, decided
from crewtrace.rules.assertions.messages import OUTCOMES, call_text, names_text, tally_text
from crewtrace.rules.assertions.origins import argument_conditions
from crewtrace.rules.assertions.values import Fields
from crewtrace.rules.fields import ONE_OR_LIST, Model, Names, Times
from crewtrace.rules.missing_data import OF_TOOLS, UNENDED_CALL
from crewtrace.rules.plan import Row, Runs
from crewtrace.rules.quantity import UNBOUNDED, Bounds
from crewtrace.rules.scope import SUCCEEDED, Scope
from crewtrace.store.sql_text import literal
from crewtrace.text import count, one_line

_ONCE_OR_MORE = Bounds(1, math.inf, "at least 1")


class AttemptPattern(Model):
    tool: Names
    args: Fields = Field(default_factory=dict)

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"tool": value}


class CallPattern(AttemptPattern):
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
    reads_only_calls = True
    calls: Annotated[tuple[CallPattern, ...], ONE_OR_LIST]

    @property
    def stays_true(self) -> bool:
        return all(call.times.high == math.inf for call in self.calls)

    def compile(self, scope: Scope) -> Check:
        checks = [_called(scope, tool, call) for call in self.calls for tool in call.tool]
        return all_hold(checks, scope)

    def live_parts_in_session(self) -> LiveParts:
        def at_most(high: float, tool: str, call: CallPattern) -> Callable[[Scope], Check]:
            upper = call.model_copy(update={"times": replace(call.times, low=-math.inf, high=high)})
            return lambda scope: _called(scope, tool, upper)

        limits = [
            CallLimit(tool, at_most(call.times.high, tool, call), at_most(0, tool, call))
            for call in self.calls
            for tool in call.tool
            if call.times.high < math.inf
        ]
        if not limits:
            return self.live_parts()
        has_lower = any(call.times.low > 0 for call in self.calls)
        return LiveParts(CountBan(limits), afterwards=["the lower limit of calls"] * has_lower)


def _called(scope: Scope, tool: str, call: CallPattern) -> Check:
    """Compile one item of `calls`. With `args`, its upper limit is compiled as a ban."""
    times = call.times
    if not call.args or times.high == math.inf:
        return _counted(scope, tool, call, times)
    with scope.negated():
        checks = [_counted(scope, tool, call, replace(times, low=-math.inf))]
    if times.low > 0:
        checks.append(_counted(scope, tool, call, replace(times, high=math.inf)))
    return all_hold(checks, scope)


def _counted(scope: Scope, tool: str, call: CallPattern, limits: Bounds) -> Check:
    table = CallTable(scope, [tool])
    conditions = argument_conditions(table, call.args)
    how_many, doubt = scope.count_calls, literal(UNENDED_CALL)
    counts = f"({scope.is_tool([tool])} AND {SUCCEEDED})"
    if call.args:
        attempts = decided(table, conditions, CALL_LABEL, "run_id, outcome")
        how_many, counts = partial(scope.plan.count, attempts), f"(holds AND {SUCCEEDED})"
        doubt = scope.plan.tally(attempts, f"min(CASE WHEN {SUCCEEDED} THEN doubt END)", doubt)
    known = scope.plan.column(how_many(counts))
    possible = how_many(f"coalesce({counts}, TRUE)")
    most = f"CASE WHEN {missing_data.any_of(OF_TOOLS)} THEN {UNBOUNDED} ELSE {possible} END"

    def explain(runs: Runs) -> Iterator[Finding]:
        tried = defaultdict(list)
        for row in broken_rows(runs, table, conditions, "subject, arguments, outcome", "TRUE"):
            tried[row["run_id"]].append(row)
        others = runs.grouped(scope.tool_calls, "subject")
        answers = _last_answers(scope, tool, runs)
        for run in runs.rows(known):
            run_id, times = run["run_id"], run[known]
            good = [c for c in tried[run_id] if _counts(c)]
            unsure = [c for c in tried[run_id] if _counts(c) is None]
            amount = count(times + len(unsure), "time")
            amount = f"between {times:,.0f} and {amount}" if unsure else amount
            wanted = f"{one_line(tool)} succeeded {amount}; expected {call.times}"
            if times > limits.high:
                yield Finding(run_id, good[max(int(limits.high), 0)]["span_id"], wanted)
            elif bad := [attempt for attempt in tried[run_id] if _counts(attempt) is False]:
                reasons = "".join(f": {text}" for text in complaints(conditions, bad[-1])[:1])
                instead = f"{call_text(bad[-1])} does not count{OUTCOMES[bad[-1]['outcome']]}"
                yield Finding(run_id, bad[-1]["span_id"], f"{wanted}. {instead}{reasons}")
            elif tried[run_id]:
                yield Finding(run_id, tried[run_id][-1]["span_id"], wanted)
            else:
                instead = f"The run called {tally_text(others[run_id])}"
                yield Finding(
                    run_id, answers.get(run_id), f"{one_line(tool)} was never called. {instead}"
                )

    return Check(limits.holds(known, most), missing_data.first_message(OF_TOOLS, doubt), explain)


def _counts(attempt: Row) -> bool | None:
    if attempt["holds"] is False or attempt["outcome"] in ("error", "blocked"):
        return False
    return True if attempt["holds"] and attempt["outcome"] else None


def _last_answers(scope: Scope, tool: str, runs: Runs) -> dict[str, str]:
    """Find the span to blame for a missing call: the last model call of an agent with the tool."""
    roles = scope.vocabulary.agents_with(scope.named([tool], "tool"))
    globs = [names.template_glob(role) for role in roles]

    def has_tool(call: Row) -> bool:
        return any(names.matches(glob, call["agent"] or "") for glob in globs)

    by_run = runs.grouped(scope.spans("kind = 'llm'"), "agent")
    return {run: max(reversed(calls), key=has_tool)["span_id"] for run, calls in by_run.items()}


def _never(scope: Scope, offends: str, complaint: str = "") -> Check:
    def explain(runs: Runs) -> Iterator[Finding]:
        calls = runs.rows_in(scope.tool_calls, "subject, arguments, outcome", offends)
        return (_offence(call, complaint) for call in calls)

    holds = _none(scope.count_calls, offends)
    return Check(holds, missing_data.first_message(OF_TOOLS), explain)


def _never_with(scope: Scope, attempt: AttemptPattern) -> Check:
    table = CallTable(scope, attempt.tool)
    with scope.negated():
        conditions = argument_conditions(table, attempt.args)
    tested = decided(table, conditions, CALL_LABEL)
    doubt = missing_data.first_message(OF_TOOLS, scope.plan.tally(tested, "min(doubt)", "NULL"))

    def explain(runs: Runs) -> Iterator[Finding]:
        calls = broken_rows(runs, table, conditions, "subject, arguments, outcome", "holds")
        return map(_offence, calls)

    return Check(_none(partial(scope.plan.count, tested), "holds"), doubt, explain)


def _none(how_many: Callable[[str], str], offends: str) -> str:
    known, possible = how_many(offends), how_many(f"coalesce({offends}, TRUE)")
    most = f"CASE WHEN {missing_data.any_of(OF_TOOLS)} THEN {UNBOUNDED} ELSE {possible} END"
    return quantity.NONE.holds(known, most)


def _offence(call: Row, complaint: str = "") -> Finding:
    message = f"called {call_text(call)}{OUTCOMES[call['outcome']]}{complaint}"
    return Finding(call["run_id"], call["span_id"], message)


class NeverCalls(Assertion):
    """No attempt to call any of these tools, whatever its outcome. `args` narrows it.

    ```yaml
    never_calls: [delete_*, {tool: issue_refund, args: {amount: at least 50000}}]
    ```
    """

    family = "calls"
    never_calls: Annotated[tuple[AttemptPattern, ...], ONE_OR_LIST]

    @property
    def stays_false(self) -> bool:
        return True

    def live_parts(self) -> LiveParts:
        tools = [tool for attempt in self.never_calls for tool in attempt.tool]
        return LiveParts(CallBan(self.compile, tools))

    def compile(self, scope: Scope) -> Check:
        checks = []
        if outright := [tool for each in self.never_calls if not each.args for tool in each.tool]:
            checks.append(_never(scope, scope.is_tool(outright)))
        checks += [_never_with(scope, attempt) for attempt in self.never_calls if attempt.args]
        return all_hold(checks, scope)


class OnlyCalls(Assertion):
    """No attempt to call any other tool, whatever its outcome. Delegation tools are tools too.

    ```yaml
    only_calls: [policy_lookup, claims_*]
    ```
    """

    family = "calls"
    only_calls: Names

    def live_parts(self) -> LiveParts:
        return LiveParts(CallBan(self.compile, self.only_calls, is_allow_list=True))

    def compile(self, scope: Scope) -> Check:
        complaint = f", which is not {one_line(names_text(self.only_calls), 120)}"
        return _never(scope, f"NOT ({scope.is_tool(self.only_calls)})", complaint=complaint)

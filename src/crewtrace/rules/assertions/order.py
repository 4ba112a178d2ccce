"""Defines the assertions on the order of tool calls, and on what must hold for each one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Annotated, NamedTuple

from pydantic import Field, model_validator

from crewtrace.errors import CrewtraceError
from crewtrace.rules import missing_data
from crewtrace.rules.assertions.base import Assertion, CallBan, Check, Finding, LiveParts
from crewtrace.rules.assertions.call_table import CALL_LABEL, CallTable
from crewtrace.rules.assertions.conditions import (
    Condition,
    broken_rows,
    complaints,
    decided,
    holds_for_all,
)
from crewtrace.rules.assertions.messages import OUTCOMES, call_text, names_text, sequence_text
from crewtrace.rules.assertions.neighbours import Neighbour, nearest_text
from crewtrace.rules.assertions.origins import argument_conditions
from crewtrace.rules.assertions.values import Fields, PlainValue
from crewtrace.rules.fields import ONE_OR_LIST, Model, Names
from crewtrace.rules.lookups import AFTER, BEFORE
from crewtrace.rules.plan import Runs
from crewtrace.rules.scope import SUCCEEDED, Scope
from crewtrace.store.sql_text import is_in, literal
from crewtrace.yaml_file import normalise_key

_FIRST_LETTER = 0x20000  # a plane of ideographs: one letter for each tool, none special to RE2
_WAYS = "write `sequence: [a, b]`, `sequence: {exact: [a, b]}` or `sequence: {any_order: [a, b]}`"


class Order(Model):
    in_order: Names = Field(default=(), description="These, with any others between. The default.")
    exact: Names = Field(default=(), description="These, and no other successful call.")
    any_order: Names = Field(default=(), description="A call for each of these, in any order.")

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        if not isinstance(value, dict):
            return {"in_order": value}
        if any(normalise_key(key) == "tools" or isinstance(v, bool) for key, v in value.items()):
            raise ValueError(_WAYS)
        return value

    @model_validator(mode="after")
    def _one_way(self) -> Order:
        if len(self.model_fields_set) != 1:
            raise ValueError(_WAYS)
        return self


class ToolSequence(Assertion):
    """Successful calls, in the order they began, include these tools in this order.

    With `exact` there may be no other successful call. With `any_order` each tool is called at
    least as often as it is listed. To require that one call had ended, use `preceded_by`.

    ```yaml
    sequence: [policy_lookup, claims_history, quote]  # or {exact: [...]}, {any_order: [...]}
    ```
    """

    family = "order"
    reads_only_calls = True
    sequence: Order

    @property
    def stays_true(self) -> bool:
        return not self.sequence.exact

    def compile(self, scope: Scope) -> Check:
        order = self.sequence
        tools = order.in_order or order.exact or order.any_order
        meanings = [scope.tool_keys([tool]) for tool in tools]
        letters = {
            name: chr(_FIRST_LETTER + n) for n, name in enumerate(sorted(set().union(*meanings)))
        }
        cases = "".join(f" WHEN {literal(name)} THEN '{letters[name]}'" for name in letters)
        letter = f"CASE {scope.tool_key}{cases} ELSE '-' END" if cases else "'-'"
        matters = SUCCEEDED if order.exact else f"{SUCCEEDED} AND {is_in(scope.tool_key, letters)}"
        in_order = f"string_agg({letter}, '' ORDER BY start_ns, span_id) FILTER (WHERE {matters})"
        spelt = scope.plan.tally(scope.tool_calls, in_order, "''")

        def step(names: Iterable[str]) -> str:
            return "[!" + "".join(sorted(letters[name] for name in names)) + "]"

        steps = [step(each) for each in meanings]
        missing = (*missing_data.OF_TOOLS, scope.with_unended_call)
        is_open = missing_data.any_of(missing)

        def fits(pattern: str) -> str:
            return f"regexp_matches({spelt}, '{pattern}')"

        if order.exact:
            could_be = fits(f"^{'?'.join(steps)}?$")
            is_so = fits(f"^{''.join(steps)}$")
            holds = f"CASE WHEN NOT {is_open} THEN {is_so} WHEN NOT {could_be} THEN FALSE END"
            expected = f"exactly {names_text(tools, ', ')}"
        else:
            stretches = [steps]
            if order.any_order:
                stretches = [[step(pool)] * n for pool, n in _calls_needed(meanings).items()]
            is_so = " AND ".join(fits(".*".join(stretch)) for stretch in stretches)
            holds = f"CASE WHEN {is_so} THEN TRUE WHEN NOT {is_open} THEN FALSE END"
            expected = names_text(tools, ", then " if order.in_order else " and ")

        def explain(runs: Runs) -> Iterator[Finding]:
            by_run = runs.grouped(scope.tool_calls, "subject", SUCCEEDED)
            for run in runs.rows():
                calls = by_run[run["run_id"]]
                pairs = itertools.zip_longest(calls, meanings if order.exact else ())
                astray = [c for c, wanted in pairs if c and c["subject"] not in (wanted or ())]
                where = astray[:1] if order.exact and astray else calls[-1:]
                message = f"the run called {sequence_text(calls)}; expected {expected}"
                yield Finding(run["run_id"], where[0]["span_id"] if where else None, message)

        return Check(holds, missing_data.first_message(missing), explain)


def _calls_needed(meanings: Sequence[set[str]]) -> dict[frozenset[str], int]:
    """Count the calls that each pool of tools needs (Hall's marriage condition).

    Where globs overlap, one call must not serve two of them.
    """
    pools: set[frozenset[str]] = set()
    fresh = {frozenset(each) for each in meanings}
    while fresh:
        pools |= fresh
        if len(pools) > len(meanings) + 200:
            raise CrewtraceError("too many globs under `any_order` overlap. Name the tools")
        fresh = {pool | each for pool in fresh for each in meanings if pool & each} - pools
    return {pool: sum(each <= pool for each in meanings) for pool in pools}


Neighbours = Annotated[tuple[Neighbour, ...], ONE_OR_LIST]


class _Required(NamedTuple):
    tool: str
    condition: Condition


class EachCall(Assertion):
    """Holds for every attempt to call the tool. The rule applies only to runs that made one.

    | key | each call must |
    | --- | --- |
    | `preceded_by` | begin after all of these have succeeded and ended |
    | `followed_by` | be followed by a success of all of these |
    | `never_after` | not begin after any of these has succeeded and ended |
    | `args`, `result` | have these [values](#values) |

    The other call is a name or `{tool, same, args, result}`. `same` names arguments that must be
    equal in both, or maps this call's argument to the other's: `same: {policy: policy_id}`.
    With a scope, the other call must be within it too.

    ```yaml
    each_call: issue_refund
    preceded_by: {tool: policy_lookup, same: policy_id}
    args: {amount: at most 50000, currency: {from: policy_lookup.currency}}
    ```
    """

    family = "order"
    each_call: Names
    preceded_by: Neighbours = ()
    followed_by: Neighbours = ()
    never_after: Neighbours = ()
    args: Fields = Field(default_factory=dict)
    result: PlainValue | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> EachCall:
        if self.model_fields_set == {"each_call"}:
            raise ValueError(f"`each_call` needs one of: {', '.join(self.own_keys()[1:])}")
        return self

    @property
    def trigger_tools(self) -> Sequence[str]:
        return self.each_call

    def live_parts(self) -> LiveParts:
        afterwards = [key for key in ("followed_by", "result") if getattr(self, key)]
        if not (self.preceded_by or self.never_after or self.args):
            return LiveParts(afterwards=afterwards)
        before = self.model_copy(update={"followed_by": (), "result": None})
        ban = CallBan(before.compile, self.each_call, lists_calls=True)
        return LiveParts(ban, afterwards=afterwards)

    def compile(self, scope: Scope) -> Check:
        table = CallTable(scope, self.each_call)
        required = list(self._required(table))
        conditions = [each.condition for each in required]
        conditions += [*self._forbidden(table), *argument_conditions(table, self.args)]
        if self.result:
            scope.check_results(self.result.paths(), self.each_call)
            conditions += self.result.conditions(table.result(), "its result")
        made = scope.count_calls(scope.is_tool(self.each_call))
        is_open = missing_data.any_of(missing_data.OF_TOOLS)

        def explain(runs: Runs) -> Iterator[Finding]:
            columns = "subject, arguments, outcome, start_ns, end_ns"
            others = cache(lambda tool: runs.grouped(table.spans_of([tool]), columns))
            for call in broken_rows(runs, table, conditions, columns):
                said = complaints(conditions, call)
                lacked = (r.tool for n, r in enumerate(required) if call[f"holds{n}"] is False)
                for n, tool in enumerate(lacked):
                    said[n] += f". {nearest_text(call, others(tool)[call['run_id']])}"
                subject = call_text(call) + OUTCOMES[call["outcome"]]
                yield Finding(call["run_id"], call["span_id"], f"{subject}: {'; '.join(said)}")

        return Check(
            *holds_for_all(scope, decided(table, conditions, CALL_LABEL), missing_data.OF_TOOLS),
            explain=explain,
            applies=f"CASE WHEN {made} > 0 THEN TRUE WHEN NOT {is_open} THEN FALSE END",
        )

    def _required(self, table: CallTable) -> Iterator[_Required]:
        for neighbours, timing, verb in (
            (self.preceded_by, BEFORE, "had succeeded before it"),
            (self.followed_by, AFTER, "succeeded after it"),
        ):
            for neighbour, tool in _each_tool(neighbours):
                found, doubt = neighbour.exists(table, tool, timing)
                yield _Required(tool, _saying(found, f"no {neighbour.text(tool)} {verb}", doubt))

    def _forbidden(self, table: CallTable) -> Iterator[Condition]:
        for neighbour, tool in _each_tool(self.never_after):
            with table.scope.negated():
                found, doubt = neighbour.exists(table, tool, BEFORE)
            yield _saying(f"NOT ({found})", f"it came after {neighbour.text(tool)}", doubt)


def _each_tool(neighbours: Sequence[Neighbour]) -> Iterator[tuple[Neighbour, str]]:
    return ((neighbour, tool) for neighbour in neighbours for tool in neighbour.tool)


def _saying(holds: str, complaint: str, doubt: str) -> Condition:
    return Condition(holds, lambda _: complaint, doubt=doubt)

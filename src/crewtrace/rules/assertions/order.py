"""The order of tool calls, and what must hold for each one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from crewtrace.errors import CrewtraceError
from crewtrace.rules import gaps
from crewtrace.rules.assertions.base import Assertion, Check, Finding
from crewtrace.rules.assertions.call_table import (
    ENDED_BEFORE,
    IS_AFTER,
    IS_BEFORE,
    CallTable,
    Proof,
)
from crewtrace.rules.assertions.values import (
    Condition,
    Fields,
    PlainFields,
    PlainValue,
    broken_and_unsure,
    column_names,
    complaints,
    every,
    field_conditions,
)
from crewtrace.rules.assertions.wording import OUTCOMES, call_text, names_text, sequence_text
from crewtrace.rules.content import Content
from crewtrace.rules.fields import ONE_OR_LIST, Model, Name, Names, as_list
from crewtrace.rules.plan import Runs
from crewtrace.rules.scope import SUCCEEDED, Scope
from crewtrace.store.sql_text import is_in, literal
from crewtrace.text import one_line
from crewtrace.yaml_file import plain_key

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
        if any(plain_key(key) == "tools" or isinstance(v, bool) for key, v in value.items()):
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
    sequence: Order

    def compile(self, scope: Scope) -> Check:
        order = self.sequence
        tools = order.in_order or order.exact or order.any_order
        meanings = [scope.named([tool], "tool") for tool in tools]
        letters = {
            name: chr(_FIRST_LETTER + n) for n, name in enumerate(sorted(set().union(*meanings)))
        }
        cases = "".join(f" WHEN {literal(name)} THEN '{letters[name]}'" for name in letters)
        letter = f"CASE subject{cases} ELSE '-' END" if cases else "'-'"
        matters = SUCCEEDED if order.exact else f"{SUCCEEDED} AND {is_in('subject', letters)}"
        in_order = f"string_agg({letter}, '' ORDER BY start_ns, span_id) FILTER (WHERE {matters})"
        brief, key = scope.brief_calls
        spelt = scope.plan.tally(brief, in_order, "''", key)

        def step(names: Iterable[str]) -> str:
            return "[!" + "".join(sorted(letters[name] for name in names)) + "]"

        steps = [step(each) for each in meanings]
        missing = (*gaps.OF_TOOLS, scope.with_unended_call)
        is_open = gaps.any_of(missing)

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

        return Check(holds, gaps.first_message(missing), explain)


def _calls_needed(meanings: Sequence[set[str]]) -> dict[frozenset[str], int]:
    """Where globs overlap, one call must not serve two of them (Hall's marriage condition)."""
    pools: set[frozenset[str]] = set()
    fresh = {frozenset(each) for each in meanings}
    while fresh:
        pools |= fresh
        if len(pools) > len(meanings) + 200:
            raise CrewtraceError("too many globs under `any_order` overlap. Name the tools")
        fresh = {pool | each for pool in fresh for each in meanings if pool & each} - pools
    return {pool: sum(each <= pool for each in meanings) for pool in pools}


def _as_pairs(value: object) -> object:
    if isinstance(value, dict):
        return value
    return {str(name): name for name in as_list(value)}


class Neighbour(Model):
    tool: Names
    same: Annotated[dict[Name, Name], BeforeValidator(_as_pairs, json_schema_input_type=Any)] = (
        Field(default_factory=dict)
    )
    args: PlainFields = Field(default_factory=dict)
    result: PlainValue | None = None

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"tool": value}

    def match(self, table: CallTable, tool: str) -> str:
        table.scope.check_arguments(self.same, table.tools)
        table.scope.check_arguments([*self.same.values(), *self.args], [tool])
        tests = [self._fits()]
        for this, that in self._pairs():
            equal = this.exactly(this.same_as(that))
            tests.append(f"CASE WHEN NOT {that.lost} THEN {equal} END")
        return " AND ".join(tests)

    def proof(self, tool: str, timing: str) -> Proof:
        same = (f"{this.whole_text} = {that.whole_text}" for this, that in self._pairs())
        return Proof(tool, f"o.{SUCCEEDED} AND {self._fits()}", [timing, *same])

    def _fits(self) -> str:
        conditions = list(field_conditions(self.args, Content.of_arguments("o")))
        if self.result:
            conditions += self.result.conditions(Content.of_result("o"), "result")
        return every(conditions)

    def _pairs(self) -> Iterator[tuple[Content, Content]]:
        ours, theirs = Content.of_arguments("c"), Content.of_arguments("o")
        return ((ours.field(own), theirs.field(other)) for own, other in self.same.items())

    def text(self, tool: str) -> str:
        narrowed = [f"the same {names_text(self.same, ' and ')}"] if self.same else []
        narrowed += [f"the expected {key}" for key in ("args", "result") if getattr(self, key)]
        return one_line(tool) + (f" with {' and '.join(narrowed)}" if narrowed else "")


Neighbours = Annotated[tuple[Neighbour, ...], ONE_OR_LIST]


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

    def compile(self, scope: Scope) -> Check:
        table = CallTable(scope, self.each_call)
        orderings, own = list(self._orderings(table)), table.arguments(self.args)
        if self.result:
            own += self.result.conditions(Content.of_result("c"), "its result")
        conditions = [*orderings, *own]
        if scope.plan.is_large and (proofs := self._proofs()):
            table.drop_proven(proofs, own)
        made = scope.count_calls(scope.is_tool(self.each_call))
        broken, unsure = broken_and_unsure(scope, table.source(conditions))
        is_open = gaps.any_of(gaps.OF_TOOLS)
        certain = f"{unsure} = 0 AND NOT {is_open}"

        def explain(runs: Runs) -> Iterator[Finding]:
            columns = f"subject, arguments, outcome, {column_names(conditions)}"
            calls = table.source(conditions, runs.membership)
            for call in runs.rows_in(calls, columns, "NOT holds"):
                subject = call_text(call) + OUTCOMES[call["outcome"]]
                message = f"{subject}: {'; '.join(complaints(conditions, call))}"
                yield Finding(call["run_id"], call["span_id"], message)

        return Check(
            holds=f"CASE WHEN {broken} > 0 THEN FALSE WHEN {certain} THEN TRUE END",
            doubt=gaps.first_message(gaps.OF_TOOLS),
            explain=explain,
            applies=f"CASE WHEN {made} > 0 THEN TRUE WHEN NOT {is_open} THEN FALSE END",
        )

    def _proofs(self) -> list[Proof]:
        """One for each condition that looks at other calls, or else none."""
        if self.never_after or any(value.has_origins for value in self.args.values()):
            return []
        return [
            neighbour.proof(tool, timing)
            for neighbours, timing in ((self.preceded_by, IS_BEFORE), (self.followed_by, IS_AFTER))
            for neighbour, tool in _each_tool(neighbours)
        ]

    def _orderings(self, table: CallTable) -> Iterator[Condition]:
        began_after = f"o.{SUCCEEDED} AND {IS_AFTER}"
        for neighbour, tool in _each_tool(self.preceded_by):
            yield _required(table, neighbour, tool, ENDED_BEFORE, "had succeeded before it")
        for neighbour, tool in _each_tool(self.followed_by):
            yield _required(table, neighbour, tool, began_after, "succeeded after it")
        for neighbour, tool in _each_tool(self.never_after):
            yield _forbidden(table, neighbour, tool)


def _each_tool(neighbours: Sequence[Neighbour]) -> Iterator[tuple[Neighbour, str]]:
    return ((neighbour, tool) for neighbour in neighbours for tool in neighbour.tool)


def _forbidden(table: CallTable, neighbour: Neighbour, tool: str) -> Condition:
    found = table.exists([tool], f"{ENDED_BEFORE} AND {neighbour.match(table, tool)}")
    return Condition(f"NOT ({found})", lambda _: f"it came after {neighbour.text(tool)}")


def _required(
    table: CallTable, neighbour: Neighbour, tool: str, timing: str, verb: str
) -> Condition:
    def say(nearest: dict[str, Any] | None) -> str:
        absent = f"no {neighbour.text(tool)} {verb}"
        if nearest is None:
            return f"{absent}. It was never called"
        side = "ran at the same time"
        if nearest["later"] or nearest["earlier"]:
            side = "came later" if nearest["later"] else "came earlier"
        return f"{absent}. The nearest, {call_text(nearest)}, {side}{OUTCOMES[nearest['outcome']]}"

    match = neighbour.match(table, tool)
    other = (
        "{'subject': o.subject, 'arguments': o.arguments, 'outcome': o.outcome, "
        f"'later': {IS_AFTER}, 'earlier': {IS_BEFORE}}}"
    )
    # As text of one width, with the id after it, so that a tie always goes the same way.
    distance = f"({10**18} + abs(o.start_ns - c.start_ns) // 10) || o.span_id"
    nearest = table.other([tool], f"arg_min({other}, {distance})")
    return Condition(table.exists([tool], f"{timing} AND {match}"), say, nearest)

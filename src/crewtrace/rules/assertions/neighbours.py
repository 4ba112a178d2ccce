"""Matches the other call of `preceded_by`, `followed_by` and `never_after`."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from operator import itemgetter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from crewtrace.rules import missing_data
from crewtrace.rules.assertions.call_table import CallTable
from crewtrace.rules.assertions.comparisons import SEVERAL
from crewtrace.rules.assertions.conditions import every, first_doubt
from crewtrace.rules.assertions.messages import OUTCOMES, call_text, names_text
from crewtrace.rules.assertions.values import PlainFields, PlainValue, field_conditions, field_paths
from crewtrace.rules.content import Content
from crewtrace.rules.derived_table import DerivedTable
from crewtrace.rules.fields import Model, Name, Names, as_list
from crewtrace.rules.lookups import Lookup, Timing
from crewtrace.rules.plan import Row
from crewtrace.rules.scope import SUCCEEDED, Scope
from crewtrace.store.sql_text import literal
from crewtrace.text import one_line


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

    def exists(self, table: CallTable, tool: str, timing: Timing) -> tuple[str, str]:
        """Give SQL for whether a call of the tool matches in time, and for why that is unknown."""
        scope, others = table.scope, table.calls_of(tool)
        scope.check_arguments([(path,) for path in self.same], table.tools)
        fits, why = self._fits(scope, others, tool)
        may_fit = f"coalesce({fits}, TRUE)"
        lookups: dict[tuple[str, str] | None, Lookup] = {}

        def lookup(*pairs: tuple[Content, Content]) -> Lookup:
            ours, theirs = (" || chr(31) || ".join(p[side].key for p in pairs) for side in (0, 1))
            keys = (ours, theirs) if pairs else None
            if keys not in lookups:
                lookups[keys] = table.join(Lookup, others, tool, timing, keys)
            return lookups[keys]

        arguments = table.arguments(), Content.of_arguments(others, scope.is_banning)
        pairs = [(arguments[0].field(a), arguments[1].field(b)) for a, b in self.same.items()]
        surely = f"{timing.is_known} AND {lookup(*pairs).find(fits).exists}"
        unended = literal(missing_data.UNENDED_CALL)
        alike = lookup(*pairs).find(may_fit, f"CASE WHEN {fits} IS NULL THEN {why} END")
        # Each way in which an argument may be the same although it is not seen to be, and why.
        unseen: dict[str, str] = {}
        may_be_same = []
        for (ours, theirs), (own, other) in zip(pairs, self.same.items(), strict=True):
            label = f"{one_line(tool)}'s {one_line(other)}"
            hidden = lookup().find(f"{may_fit} AND {theirs.lost}", theirs.why_lost(label))
            ways = {
                f"{ours.lost} AND {lookup().find(may_fit).exists}": ours.why_lost(one_line(own)),
                hidden.exists: hidden.doubt,
            }
            if scope.is_banning:
                several, single = (
                    lookup().find(f"{may_fit} AND {each}").exists for each in _kinds(theirs)
                )
                is_several, is_single = _kinds(ours)
                ways[f"({is_several} AND {single} OR {is_single} AND {several})"] = literal(
                    f"{one_line(own)} cannot be compared with {label}: in one call {SEVERAL}"
                )
            unseen |= ways
            may_be_same.append(" OR ".join([lookup((ours, theirs)).find(may_fit).exists, *ways]))
        may_differ = " OR ".join(unseen) or "FALSE"
        possibly = " AND ".join(f"({each})" for each in (may_differ, *may_be_same))
        reasons = {alike.exists: f"coalesce({alike.doubt}, {unended})", **unseen}
        doubt = "".join(f"WHEN {is_so} THEN {reason} " for is_so, reason in reasons.items())
        found = table.exists(surely, f"{alike.exists} OR {possibly}", timing)
        return found, f"CASE {doubt}END"

    def _fits(self, scope: Scope, others: DerivedTable, tool: str) -> tuple[str, str]:
        """Give SQL for whether another call succeeded as described, and for why that is unknown."""
        scope.check_arguments(
            [*((p,) for p in self.same.values()), *field_paths(self.args)], [tool]
        )
        its = f"{one_line(tool)}'s "
        arguments = Content.of_arguments(others, scope.is_banning)
        conditions = list(field_conditions(self.args, arguments, its))
        if self.result:
            scope.check_results(self.result.paths(), [tool])
            result = Content.of_result(others, scope.is_banning)
            conditions += self.result.conditions(result, f"{its}result")
        why = (
            f"CASE WHEN outcome IS NULL THEN {literal(missing_data.UNENDED_CALL)} "
            f"ELSE {first_doubt(conditions)} END"
        )
        return others.column(f"{SUCCEEDED} AND {every(conditions)}"), why

    def text(self, tool: str) -> str:
        narrowed = [f"the same {names_text(self.same, ' and ')}"] if self.same else []
        narrowed += [f"the expected {key}" for key in ("args", "result") if getattr(self, key)]
        return one_line(tool) + (f" with {' and '.join(narrowed)}" if narrowed else "")


def _kinds(value: Content) -> tuple[str, str]:
    """Give SQL for whether it is several values, and for whether it is one."""
    return value.is_collection, f"{value.is_something} AND NOT {value.is_collection}"


def nearest_text(call: Row, others: Sequence[Row]) -> str:
    """Describe the one of `others` that began nearest to the call. They are in order of start."""
    place = bisect_left(others, call["start_ns"], key=itemgetter("start_ns"))
    around = [o for o in others[max(place - 1, 0) : place + 2] if o["span_id"] != call["span_id"]]
    if not around:
        return "It was never called"
    nearest = min(around, key=lambda o: (abs(o["start_ns"] - call["start_ns"]), o["span_id"]))
    side = "ran at the same time"
    if call["end_ns"] is not None and nearest["start_ns"] >= call["end_ns"]:
        side = "came later"
    elif nearest["end_ns"] is not None and nearest["end_ns"] <= call["start_ns"]:
        side = "came earlier"
    return f"The nearest, {call_text(nearest)}, {side}{OUTCOMES[nearest['outcome']]}"

"""Builds the table of one tool's calls, each joined to the run's other calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from crewtrace.rules import missing_data
from crewtrace.rules.content import Content
from crewtrace.rules.derived_table import DerivedTable
from crewtrace.rules.lookups import BEFORE, Lookup, Timing, joined
from crewtrace.rules.scope import Scope

CALL_LABEL = "coalesce(subject, 'an unnamed tool') || ': '"  # what a doubt about a call follows
_COLUMNS = """run_id, span_id, subject, start_ns, end_ns, outcome, arguments, arguments_digest,
    output, output_cut"""

AnyLookup = TypeVar("AnyLookup", bound=Lookup)


class CallTable:
    def __init__(self, scope: Scope, tools: Sequence[str]) -> None:
        self.scope = scope
        self.tools = tools
        self._calls = DerivedTable(
            self.spans_of(tools, scope.judged_call or "kind = 'tool'"), _COLUMNS
        )
        self._lookups: list[Lookup] = []

    def arguments(self) -> Content:
        return Content.of_arguments(self._calls, self.scope.is_banning)

    def result(self) -> Content:
        return Content.of_result(self._calls, self.scope.is_banning)

    def spans_of(self, tools: Sequence[str], condition: str = "kind = 'tool'") -> str:
        return self.scope.spans(f"{condition} AND {self.scope.is_tool(tools)}")

    def calls_of(self, tool: str) -> DerivedTable:
        return DerivedTable(self.spans_of([tool]), _COLUMNS)

    def join(
        self,
        kind: type[AnyLookup],
        others: DerivedTable,
        tool: str | None,
        timing: Timing,
        keys: tuple[str, str] | None = None,
    ) -> AnyLookup:
        """Join `others` to each call. They are the calls of `tool`, or with None, no calls."""
        named = self.scope.named
        may_be_itself = bool(tool and named([tool], "tool") & named(self.tools, "tool"))
        name = f"j{len(self._lookups)}"
        lookup = kind(name, self._calls, others, timing, keys, may_be_itself=may_be_itself)
        self._lookups.append(lookup)
        if tool:
            self.scope.lookups.append(lookup)
        return lookup

    def exists(self, surely: str, possibly: str, timing: Timing) -> str:
        """Give SQL for whether another call matches. One that is unrecorded might."""
        has_all = "open_run IS NULL"
        if self.scope.plan.is_grouped and timing == BEFORE:  # a later turn cannot add to the past
            has_all = f"({has_all} OR start_ns < known_ns)"
        certain = f"NOT ({possibly}) AND {has_all}"
        return f"CASE WHEN {surely} THEN TRUE WHEN {certain} THEN FALSE END"

    def sql(self, reading: str, among: str | None = None) -> str:
        """Give the calls, with what their lookups found. `among` narrows them before the joins."""
        if not self._lookups:
            return self._calls.sql(reading, among)
        by_run = not self.scope.judged_call  # the guard has one run, and joins are most of its cost
        is_open = missing_data.any_of(missing_data.OF_TOOLS)
        columns = "run_id AS open_run" + (", known_ns" if self.scope.plan.is_grouped else "")
        open_runs = f"(SELECT {columns} FROM {self.scope.plan.runs} r WHERE {is_open})"
        calls = joined(self._lookups, reading, among, by_run=by_run)
        its_run = "open_run = run_id" if by_run else "TRUE"
        return f"(SELECT * FROM {calls} c LEFT JOIN {open_runs} o ON {its_run})"

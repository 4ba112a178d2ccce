"""Compiles an assertion into a question that can be put again and again while a run goes on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from crewtrace.evaluation.live.runner import RowsRunner, RunSoFar
from crewtrace.evaluation.live.scope import LiveScope, LiveVocabulary
from crewtrace.rules import names
from crewtrace.rules.assertions.base import Check
from crewtrace.rules.lookups import Lookup, keys_query
from crewtrace.rules.plan import Plan, Row, Runs, as_named
from crewtrace.rules.scope import Scope
from crewtrace.rules.vocabulary import Vocabulary
from crewtrace.store.sql_text import words_in

_MOST_SPELLINGS = 64


class Undecided(Exception):
    """The error for a value that the assertion reads and that is partial, or cannot be compared."""

    def __init__(self, doubt: str = "") -> None:
        """Keep the engine's reason, without its last sentence: that is advice about stored runs."""
        super().__init__(doubt.rpartition(". ")[0] or doubt)
        self.doubt = doubt


class OneRun(Runs):
    @property
    def membership(self) -> str:
        return "TRUE"


class OneCall(OneRun):
    """A single call, for an explanation that lists the calls at fault and so decides too."""

    def rows_in(
        self, source: str, columns: str, condition: str = "TRUE", order: str = ""
    ) -> list[Row]:
        rows = self.db.dicts(
            f"SELECT run_id, span_id, {columns}, {condition} AS is_at_fault FROM {source}"
        )
        if any(row["is_at_fault"] is None for row in rows):
            raise Undecided
        return [row for row in rows if row["is_at_fault"]]


@dataclass(frozen=True)
class LiveQuery:
    check: Check
    table: str
    holds_column: str
    tools: frozenset[str]  # those that it names
    lookups: Sequence[Lookup]
    totals: Sequence[str] | None  # the tallies that can be carried from one query to the next

    @cached_property
    def keys_query(self) -> str:
        return keys_query(self.lookups)

    def holds(self, run: RunSoFar) -> bool | None:
        [(answer,)] = RowsRunner(run).rows(f"SELECT {self.holds_column} FROM {self.table}")
        return None if answer is None else bool(answer)

    def doubt(self, run: RunSoFar) -> Undecided:
        [(reason,)] = RowsRunner(run).rows(f"SELECT {self.check.doubt} FROM {self.table} r")
        return Undecided(reason)

    def findings(self, run: RunSoFar, about: type[OneRun] = OneRun) -> list[str]:
        runs = about(RowsRunner(run), self.table, "TRUE")
        return [finding.message for finding in self.check.explain(runs)]


class LiveQuestion:
    """An assertion for a live run, compiled once for each set of names that its patterns match."""

    def __init__(self, compile: Callable[[Scope], Check], *, of_one_call: bool = False) -> None:
        self.compile, self._of_one_call = compile, of_one_call
        self._by_names: dict[object, LiveQuery] = {}
        scope = LiveScope(LiveVocabulary())
        compile(scope)
        self._asked = list(scope.asked)
        self.fields = [each for each in scope.fields_asked if each.paths]
        self.ahead_of_time = self.compiled(LiveVocabulary())
        self.reads = words_in(self.ahead_of_time.table)

    def names_tool(self, tool: Sequence[str]) -> bool:
        patterns = (each for group, nouns in self._asked if nouns == ("tool",) for each in group)
        return names.matches_any(patterns, tool)

    def compiled(self, vocabulary: Vocabulary) -> LiveQuery:
        scope = LiveScope(vocabulary, judges_one_call=self._of_one_call)
        named = tuple(frozenset(scope.named(patterns, *nouns)) for patterns, nouns in self._asked)
        key = named, vocabulary.aliases()
        if (compiled := self._by_names.get(key)) is None:
            check = self.compile(scope)
            holds = scope.plan.column(check.holds)
            # What a call's neighbours say of it cannot be added up call by call.
            totals = None if self._of_one_call or scope.lookups else _totals(scope.plan)
            table, tools = _one_runs_query(scope.plan, totals or ()), frozenset().union(*named)
            compiled = LiveQuery(check, table, holds, tools, scope.lookups, totals)
            if len(self._by_names) >= _MOST_SPELLINGS:
                self._by_names = {}
            self._by_names[key] = compiled
        return compiled


def _totals(plan: Plan) -> list[str] | None:
    """Name the tallies that its columns read, if all are sums, to which more rows only add."""
    read = words_in(" ".join(plan.columns))
    tallies = {
        name: aggregate
        for aggregates in plan.tallies.values()
        for aggregate, name in aggregates.items()
        if name in read
    }
    are_sums = all(each.startswith(("count(", "sum(")) for each in tallies.values())
    return list(tallies) if are_sums else None


def _one_runs_query(plan: Plan, carried: Sequence[str]) -> str:
    """Give the run's row with all the plan's columns. The `carried` tallies start from a total.

    With one run there is nothing to join on, and joins would be most of the cost.
    """
    tallies = "".join(
        f", (SELECT {as_named(aggregates)} FROM {source}) t{number}"
        for number, (source, aggregates) in enumerate(plan.tallies.items())
    )
    source = f"{plan.runs} r{tallies}"
    if carried:
        sums = (
            f"coalesce({name}, 0) + coalesce(CAST(carried ->> {place} AS DOUBLE), 0) AS {name}"
            for place, name in enumerate(carried)
        )
        source = f"(SELECT * REPLACE ({', '.join(sums)}) FROM {source}) r"
    columns = "".join(f", {sql} AS {name}" for sql, name in plan.columns.items())
    return f"(SELECT *{columns} FROM {source})"

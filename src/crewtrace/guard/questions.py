"""An assertion as a question that can be put again and again while runs go on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from crewtrace.guard.history import ToolNames
from crewtrace.guard.live import LiveScope, LiveVocabulary, OneRun, Undecided
from crewtrace.guard.scratch import RunSoFar, Scratch
from crewtrace.rules import names
from crewtrace.rules.assertions.base import Check
from crewtrace.rules.lookups import Lookup, keys_query
from crewtrace.rules.scope import Scope
from crewtrace.rules.vocabulary import Vocabulary
from crewtrace.store.sql_text import words_in

_MOST_SPELLINGS = 64


@dataclass(frozen=True)
class Compiled:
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
        [(answer,)] = Scratch(run).rows(f"SELECT {self.holds_column} FROM {self.table}")
        return None if answer is None else bool(answer)

    def doubt(self, run: RunSoFar) -> Undecided:
        [(reason,)] = Scratch(run).rows(f"SELECT {self.check.doubt} FROM {self.table} r")
        return Undecided(reason)

    def findings(self, run: RunSoFar, about: type[OneRun] = OneRun) -> list[str]:
        runs = about(Scratch(run), self.table, "TRUE")
        return [finding.message for finding in self.check.explain(runs)]


class Question:
    """The SQL lists the names that the rule's patterns stand for, and depends on nothing else."""

    def __init__(self, compile: Callable[[Scope], Check], *, of_one_call: bool = False) -> None:
        self._compile, self._of_one_call = compile, of_one_call
        self._by_names: dict[object, Compiled] = {}
        scope = LiveScope(LiveVocabulary())
        compile(scope)
        self._asked = list(scope.asked)
        self.fields = [each for each in scope.fields_asked if each.paths]
        self.ahead_of_time = self.compiled(LiveVocabulary())
        self.reads = words_in(self.ahead_of_time.table)

    def names_tool(self, tool: ToolNames) -> bool:
        patterns = (each for group, nouns in self._asked if nouns == ("tool",) for each in group)
        return names.matches_any(patterns, tool)

    def compiled(self, vocabulary: Vocabulary) -> Compiled:
        scope = LiveScope(vocabulary, judges_one_call=self._of_one_call)
        named = tuple(frozenset(scope.named(patterns, *nouns)) for patterns, nouns in self._asked)
        key = named, vocabulary.aliases()
        if (compiled := self._by_names.get(key)) is None:
            check = self._compile(scope)
            holds = scope.plan.column(check.holds)
            # What a call's neighbours say of it cannot be added up call by call.
            totals = None if self._of_one_call or scope.lookups else scope.live_plan.totals()
            table, tools = scope.live_plan.query(totals or ()), frozenset().union(*named)
            compiled = Compiled(check, table, holds, tools, scope.lookups, totals)
            if len(self._by_names) >= _MOST_SPELLINGS:
                self._by_names = {}
            self._by_names[key] = compiled
        return compiled

"""Prepares one rule for enforcement, and tells when it applies."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic_core import to_json

from crewtrace.evaluation.live.question import LiveQuestion
from crewtrace.evaluation.live.runner import RunSoFar
from crewtrace.evaluation.live.scope import FieldsAsked
from crewtrace.guard.bans import BanCheck, check_for
from crewtrace.guard.budgets import Budget
from crewtrace.guard.history import HistorySpan, ToolNames
from crewtrace.guard.past import PastUnknown
from crewtrace.guard.split import RuleSplit
from crewtrace.guard.totals import RunningTotals
from crewtrace.guard.view import RuleView, as_running, as_top_until_now
from crewtrace.rules import missing_data
from crewtrace.rules.assertions.base import Check
from crewtrace.rules.assertions.calls import NeverCalls
from crewtrace.rules.assertions.combinators import compile_when
from crewtrace.rules.plan import Row
from crewtrace.rules.scope import Scope
from crewtrace.rules.vocabulary import Vocabulary


class EnforcedRule:
    def __init__(self, parts: RuleSplit) -> None:
        self.rule = rule = parts.rule
        self.bans = [check_for(each) for each in parts.bans]
        self.budgets = [Budget(each) for each in parts.ceilings]
        when = rule.settings.when
        is_of_calls = all(each.reads_only_calls for each in when)
        self._conditions = [_Condition(LiveQuestion(self._when), is_of_calls)] if when else []
        # The keys beside `each_call` apply only to runs that made such a call.
        triggers = [tool for each in rule.assertions for tool in each.trigger_tools]
        pairs = zip(self.bans, parts.bans, strict=True)
        self._own_ban = [check for check, ban in pairs if ban is parts.triggering_ban]
        self._made_the_call = []
        if triggers and len(self.bans) + len(self.budgets) > len(self._own_ban):
            none = NeverCalls.model_validate({"never_calls": triggers})
            made = LiveQuestion(lambda scope: _negated(none.compile(scope)))
            self._made_the_call = [_Condition(made, is_of_calls=True)]

    def prepare(self, vocabulary: Vocabulary) -> None:
        """Plan its queries now, so that no call has to wait for that."""
        for ban in self.bans:
            ban.prepare(vocabulary)
        questions = [each.question for each in self._conditions + self._made_the_call]
        for question in (*(budget.question for budget in self.budgets), *questions):
            question.compiled(vocabulary).holds(RunSoFar())

    def catch_up(self, view: RuleView) -> None:
        """Read the spans that have ended, so that no one decision has to read many."""
        readers: list[BanCheck | Budget | _Condition] = [
            *self.bans,
            *self.budgets,
            *self._conditions,
        ]
        for each in (*readers, *self._made_the_call):
            each.catch_up(view)

    @property
    def fields(self) -> list[FieldsAsked]:
        """The arguments and result fields that it names."""
        questions = [each.question for each in self._conditions]
        questions += [each for ban in self.bans for each in ban.questions]
        return [asked for question in questions for asked in question.fields]

    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        questions = (each.question for each in self._conditions)
        conditions = (each.reads for each in questions if each.names_tool(tool))
        return frozenset().union(*conditions, *(ban.reads_calls_of(tool) for ban in self.bans))

    def applies(self, view: RuleView, broken: BanCheck | Budget, metadata: str | None) -> bool:
        """Tell whether the rule applies to this run by now. Raise `Undecided` if it may."""
        if not self._is_for(view, metadata):
            return False
        needed = ([] if broken in self._own_ban else self._made_the_call) + self._conditions
        return all(each.holds(view) for each in needed)

    def _is_for(self, view: RuleView, metadata: str | None) -> bool:
        """Tell whether the run, or one that it is judged with, has the rule's metadata."""
        wanted = self.rule.settings.metadata
        if not wanted or _has(metadata, wanted):
            return True
        missing = view.recall(None)
        if any(_has(run.metadata, wanted) for run in view.earlier.runs):
            return True
        if missing:
            raise PastUnknown(missing)
        return False

    def _when(self, scope: Scope) -> Check:
        return compile_when(self.rule.settings.when, scope)


def _has(metadata: str | None, wanted: Mapping[str, Sequence[str]]) -> bool:
    """Compare values as text, as `check` does."""
    texts = {
        key: value if isinstance(value, str) else to_json(value).decode()
        for key, value in json.loads(metadata or "{}").items()
        if value is not None
    }
    return all(texts.get(key) in values for key, values in wanted.items())


@dataclass
class _Progress:
    totals: RunningTotals
    is_met: bool = False


class _Condition:
    """A condition that stays true of a run once it has come true."""

    def __init__(self, question: LiveQuestion, is_of_calls: bool) -> None:
        """Wrap a question.

        `is_of_calls` says that it reads only calls of the tools that it names.
        """
        self.question, self._is_of_calls = question, is_of_calls

    def holds(self, view: RuleView) -> bool:
        progress = self._progress(view)
        missing = None if progress.is_met else view.recall("tool" if self._is_of_calls else "llm")
        holds = progress.is_met or progress.totals.holds()
        if missing and not holds:
            raise PastUnknown(missing)
        if holds is None and "arguments" in self.question.reads:
            unsure = self.question.compiled(view.vocabulary).doubt(progress.totals.whole_run())
            if unsure.doubt not in (
                missing_data.NO_USAGE,
                missing_data.NO_PRICE,
            ):  # as in a budget, they add nothing
                raise unsure
        progress.is_met = bool(holds)
        return progress.is_met

    def catch_up(self, view: RuleView) -> None:
        if not (progress := self._progress(view)).is_met:
            progress.totals.catch_up()

    def _progress(self, view: RuleView) -> _Progress:
        return view.kept(self, lambda: _Progress(RunningTotals(self.question, view, self._row)))

    def _row(self, entry: HistorySpan, view: RuleView) -> Row | None:
        if self._is_of_calls and not (
            entry.kind == "tool" and self.question.names_tool(entry.known_as)
        ):
            return None
        return as_top_until_now(entry) if view.is_top(entry) else as_running(entry)


def _negated(check: Check) -> Check:
    return replace(check, holds=f"NOT ({check.holds})")

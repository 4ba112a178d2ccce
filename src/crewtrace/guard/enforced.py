"""One rule, ready to be enforced."""

from __future__ import annotations

from dataclasses import replace

from crewtrace.guard.bans import Ban, ban_for
from crewtrace.guard.budgets import Budget
from crewtrace.guard.questions import Question
from crewtrace.guard.scratch import RunSoFar
from crewtrace.guard.timing import Split
from crewtrace.guard.view import View, as_top_until_now
from crewtrace.rules.assertions.base import Check
from crewtrace.rules.assertions.combining import compile_all
from crewtrace.rules.assertions.order import EachCall
from crewtrace.rules.scope import Scope
from crewtrace.rules.vocabulary import Vocabulary


class Enforced:
    def __init__(self, parts: Split) -> None:
        self.rule = rule = parts.rule
        self.parts = parts
        self.bans = [ban_for(each) for each in parts.bans]
        self.budgets = [Budget(each) for each in parts.ceilings]
        self._conditions = [Question(self._when)] if rule.settings.when else []
        # The keys beside `each_call` apply only to runs that made such a call.
        each_call = next((each for each in rule.assertions if isinstance(each, EachCall)), None)
        self._own_ban = [
            ban
            for ban, assertion in zip(self.bans, parts.bans, strict=True)
            if isinstance(assertion, EachCall)
        ]
        self._made_the_call = []
        if each_call and len(self.bans) + len(self.budgets) > len(self._own_ban):
            bare = EachCall.model_construct(each_call=each_call.each_call)
            self._made_the_call = [Question(lambda scope: _whether_applies(bare.compile(scope)))]

    def prepare(self, vocabulary: Vocabulary) -> None:
        """Plans its queries now, so that no call has to wait for that."""
        for ban in self.bans:
            ban.prepare(vocabulary)
        budgets = (budget.question for budget in self.budgets)
        for question in (*budgets, *self._conditions, *self._made_the_call):
            question.compiled(vocabulary).holds(RunSoFar())

    def reads_calls_of(self, tool: str) -> frozenset[str]:
        conditions = (each.reads for each in self._conditions if each.names_tool(tool))
        return frozenset().union(*conditions, *(ban.reads_calls_of(tool) for ban in self.bans))

    def applies(self, view: View, broken: Ban | Budget) -> bool:
        """Whether it is certain by now that the rule applies to this run."""
        needed = self._conditions + ([] if broken in self._own_ban else self._made_the_call)
        if not needed:
            return True
        tops = view.tops()
        rows = [as_top_until_now(e) if e in tops else e.row() for e in view.entries()]
        return all(
            question.compiled(view.vocabulary).holds(view.so_far(question, rows, "incomplete"))
            for question in needed
        )

    def _when(self, scope: Scope) -> Check:
        return compile_all(self.rule.settings.when, scope)


def _whether_applies(check: Check) -> Check:
    return replace(check, holds=check.applies)

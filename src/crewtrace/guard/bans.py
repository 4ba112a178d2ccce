"""Whether a tool call that is about to run would break an assertion.

The engine decides. This only chooses which calls it needs to see, and spares it those that the
assertion says nothing about.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from crewtrace.guard.history import Entry
from crewtrace.guard.live import OneCall, Undecided
from crewtrace.guard.questions import Compiled, Question
from crewtrace.guard.scratch import RunSoFar
from crewtrace.guard.timing import limit_of
from crewtrace.guard.view import View, as_ending_later, as_judged
from crewtrace.rules import names
from crewtrace.rules.assertions.base import Assertion
from crewtrace.rules.assertions.calls import NeverCalls, OnlyCalls
from crewtrace.rules.assertions.escape import AnyOf
from crewtrace.rules.assertions.health import IdenticalCalls
from crewtrace.rules.assertions.order import EachCall
from crewtrace.rules.vocabulary import Vocabulary

Offence = str | None  # None when the call is innocent; or else any detail that the agent can use


class Ban(ABC):
    question: Question

    @abstractmethod
    def concerns(self, tool: str) -> bool: ...

    @abstractmethod
    def offence(self, call: Entry, view: View) -> Offence: ...

    def reads_calls_of(self, tool: str) -> frozenset[str]:
        """The words in its SQL, among them the columns that it reads."""
        return self.question.reads if self.question.names_tool(tool) else frozenset()

    def prepare(self, vocabulary: Vocabulary) -> None:
        self.question.compiled(vocabulary).holds(RunSoFar())


def ban_for(assertion: Assertion) -> Ban:
    if isinstance(assertion, AnyOf):
        return _Alternatives(assertion)
    if isinstance(assertion, IdenticalCalls):
        return _Repeats(assertion)
    return _OfOneCall(assertion)


def _is_broken(holds: bool | None) -> bool:
    if holds is None:
        raise Undecided
    return not holds


def _let_through(view: View) -> list[Entry]:
    """A call that still waits for its decision will be judged with this one in its past."""
    return [call for call in view.entries("tool") if not (call.is_undecided or call.was_blocked)]


class _OfOneCall(Ban):
    """The new call alone is judged, so that an earlier offence is not held against it."""

    def __init__(self, assertion: Assertion) -> None:
        self._assertion = assertion
        self.question = Question(assertion.compile, of_one_call=True)

    def concerns(self, tool: str) -> bool:
        if isinstance(self._assertion, OnlyCalls):
            return not self.question.names_tool(tool)
        if isinstance(self._assertion, NeverCalls):
            patterns = [each for attempt in self._assertion.never_calls for each in attempt.tool]
        else:
            assert isinstance(self._assertion, EachCall)
            patterns = list(self._assertion.each_call)
        return any(names.matches(pattern, tool) for pattern in patterns)

    def offence(self, call: Entry, view: View) -> Offence:
        compiled = self.question.compiled(view.vocabulary)
        others = [
            as_ending_later(other)
            for other in view.entries("tool")
            if other.subject in compiled.tools and other is not call
            if not isinstance(self._assertion, OnlyCalls)
        ]
        return self._ask(compiled, view.so_far(self.question, [*others, as_judged(call)]))

    def prepare(self, vocabulary: Vocabulary) -> None:
        self._ask(self.question.compiled(vocabulary), RunSoFar())

    def _ask(self, compiled: Compiled, run: RunSoFar) -> Offence:
        if isinstance(self._assertion, EachCall):
            return next(iter(compiled.findings(run, OneCall)), None)
        return "" if _is_broken(compiled.holds(run)) else None


class _Repeats(Ban):
    def __init__(self, assertion: IdenticalCalls) -> None:
        self._limit = limit_of(assertion)
        self.question = Question(assertion.compile)

    def concerns(self, tool: str) -> bool:
        return True

    def reads_calls_of(self, tool: str) -> frozenset[str]:
        return self.question.reads

    def offence(self, call: Entry, view: View) -> Offence:
        earlier = [other for other in _let_through(view) if other.subject == call.subject]
        if len(earlier) < self._limit:
            return None
        row = call.row()
        digest = row["arguments_digest"]
        rows = [
            other
            for other in map(Entry.row, earlier)
            if digest is None or other["arguments_digest"] in (digest, None)
        ]
        if len(rows) < self._limit:
            return None
        holds = self.question.ahead_of_time.holds(RunSoFar([*rows, row]))
        return "This very call has been made already" if _is_broken(holds) else None


class _Alternatives(Ban):
    """The call is to blame if it breaks one of them, and with it made none would hold."""

    def __init__(self, assertion: AnyOf) -> None:
        self._parts = [ban_for(each) for alternative in assertion.any for each in alternative]
        self.question = Question(assertion.compile)

    def concerns(self, tool: str) -> bool:
        return any(part.concerns(tool) for part in self._parts)

    def reads_calls_of(self, tool: str) -> frozenset[str]:
        return frozenset().union(*(part.reads_calls_of(tool) for part in self._parts))

    def offence(self, call: Entry, view: View) -> Offence:
        run = view.so_far(self.question, map(as_ending_later, [*_let_through(view), call]))
        holds = self.question.compiled(view.vocabulary).holds(run)
        if holds:
            return None
        for part in self._parts:
            if part.concerns(call.subject) and (offence := part.offence(call, view)) is not None:
                return offence if _is_broken(holds) else None
        return None

    def prepare(self, vocabulary: Vocabulary) -> None:
        super().prepare(vocabulary)
        for part in self._parts:
            part.prepare(vocabulary)

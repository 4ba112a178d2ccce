"""Whether a tool call that is about to run would break an assertion.

The engine decides. This only chooses which calls it needs to see, and spares it those that the
assertion says nothing about.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence

from crewtrace.guard.call_index import CallIndex
from crewtrace.guard.history import Entry, ToolNames
from crewtrace.guard.live import OneCall, Undecided
from crewtrace.guard.questions import Compiled, Question
from crewtrace.guard.scratch import RunSoFar
from crewtrace.guard.timing import limit_of
from crewtrace.guard.view import View, as_judged, as_running
from crewtrace.rules import names
from crewtrace.rules.assertions.base import Assertion
from crewtrace.rules.assertions.calls import NeverCalls, OnlyCalls
from crewtrace.rules.assertions.escape import AnyOf
from crewtrace.rules.assertions.health import IdenticalCalls
from crewtrace.rules.assertions.order import EachCall
from crewtrace.rules.vocabulary import Vocabulary

Offence = str | None  # None when the call is innocent; or else any detail that the agent can use


class Ban(ABC):
    questions: Sequence[Question]

    @abstractmethod
    def concerns(self, tool: ToolNames) -> bool: ...

    @abstractmethod
    def offence(self, call: Entry, view: View) -> Offence:
        """Judge the call, or raise `Undecided`."""

    @abstractmethod
    def catch_up(self, view: View) -> None:
        """Digest the calls that have ended."""

    @abstractmethod
    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        """The words in its SQL, among them the columns that it reads."""

    @abstractmethod
    def prepare(self, vocabulary: Vocabulary) -> None: ...


def ban_for(assertion: Assertion) -> Ban:
    if isinstance(assertion, AnyOf):
        return _Alternatives(assertion)
    if isinstance(assertion, IdenticalCalls):
        return _Repeats(assertion)
    return _OfOneCall(assertion)


def _is_broken(compiled: Compiled, run: RunSoFar) -> bool:
    if (holds := compiled.holds(run)) is None:
        raise compiled.doubt(run)
    return not holds


def _under_way(view: View, call: Entry) -> list[Entry]:
    """A call that still waits for its decision will be judged with this one in its past."""
    others = (other for other in view.open("tool") if other is not call)
    return [other for other in others if not (other.is_undecided or other.was_blocked)]


class _OfOneCall(Ban):
    """The new call alone is judged, so that an earlier offence is not held against it."""

    def __init__(self, assertion: Assertion) -> None:
        self._assertion = assertion
        self.question = Question(assertion.compile, of_one_call=True)
        self.questions = [self.question]

    def concerns(self, tool: ToolNames) -> bool:
        if isinstance(self._assertion, OnlyCalls):
            return not self.question.names_tool(tool)
        if isinstance(self._assertion, NeverCalls):
            patterns = [each for attempt in self._assertion.never_calls for each in attempt.tool]
        else:
            assert isinstance(self._assertion, EachCall)
            patterns = list(self._assertion.each_call)
        return names.matches_any(patterns, tool)

    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        # An explanation shows the arguments, even where the verdict does not depend on them.
        shown = {"arguments"} if isinstance(self._assertion, EachCall) else set()
        return self.question.reads | shown if self.question.names_tool(tool) else frozenset()

    def offence(self, call: Entry, view: View) -> Offence:
        compiled = self.question.compiled(view.vocabulary)
        others = self._index(view).witnesses(call) if compiled.lookups else []
        rows = [*map(as_running, others), as_judged(call)]
        run = view.so_far(self.question, rows)
        if compiled.lookups:  # only then could an unseen call change what is said of this one
            run = run._replace(has_every_call=view.has_every_call)
        return self._ask(compiled, run)

    def catch_up(self, view: View) -> None:
        if self.question.ahead_of_time.lookups:
            self._index(view).catch_up()

    def prepare(self, vocabulary: Vocabulary) -> None:
        compiled = self.question.compiled(vocabulary)
        self._ask(compiled, RunSoFar())
        CallIndex.prepare(compiled)

    def _index(self, view: View) -> CallIndex:
        return view.kept(self, lambda: CallIndex(self.question, view))

    def _ask(self, compiled: Compiled, run: RunSoFar) -> Offence:
        if not isinstance(self._assertion, EachCall):
            return "" if _is_broken(compiled, run) else None
        try:
            return next(iter(compiled.findings(run, OneCall)), None)
        except Undecided:
            raise compiled.doubt(run) from None


class _Made:
    """The calls of one run that ended and were not blocked, by tool and digest of arguments."""

    def __init__(self) -> None:
        self.place = 0
        self.calls: dict[ToolNames, dict[int | None, list[Entry]]] = defaultdict(
            lambda: defaultdict(list)
        )


class _Repeats(Ban):
    def __init__(self, assertion: IdenticalCalls) -> None:
        self._limit = limit_of(assertion)
        self.question = Question(assertion.compile)
        self.questions = [self.question]

    def concerns(self, tool: ToolNames) -> bool:
        return True

    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        return self.question.reads

    def offence(self, call: Entry, view: View) -> Offence:
        self.catch_up(view)
        made, digest = view.kept(self, _Made).calls[call.known_as], _digest(call)
        # Arguments with no digest may be the same as any. One call over the limit proves as much.
        digests = list(made) if digest is None else [digest, None]
        earlier = [other for each in digests for other in made[each][: int(self._limit) + 1]]
        earlier += [
            other
            for other in _under_way(view, call)
            if other.known_as == call.known_as and (digest is None or _digest(other) in digests)
        ]
        calls = dict.fromkeys([*earlier, call])
        if len(calls) <= self._limit:
            return None
        is_broken = _is_broken(self.question.ahead_of_time, RunSoFar([c.row() for c in calls]))
        return "This very call has been made already" if is_broken else None

    def catch_up(self, view: View) -> None:
        made = view.kept(self, _Made)
        for entry in view.ended[made.place :]:
            if entry.kind == "tool" and not entry.was_blocked:
                made.calls[entry.known_as][_digest(entry)].append(entry)
            made.place += 1

    def prepare(self, vocabulary: Vocabulary) -> None:
        self.question.ahead_of_time.holds(RunSoFar())


def _digest(call: Entry) -> int | None:
    digest: int | None = call.row()["arguments_digest"]
    return digest


_Verdict = Offence | Undecided  # of one alternative


def _worst(verdicts: Sequence[_Verdict]) -> _Verdict:
    broken = (each for each in verdicts if isinstance(each, str))
    return next(broken, next(filter(None, verdicts), None))


class _Standing:
    """How each alternative has fared in one run. One that a call has broken stays broken."""

    def __init__(self, alternatives: int) -> None:
        self.place = 0
        self.of_ended: list[_Verdict] = [None] * alternatives
        self.of_open: dict[Entry, list[_Verdict]] = {}


class _Alternatives(Ban):
    """The call is to blame if it breaks one of them, and with it made none would hold."""

    def __init__(self, assertion: AnyOf) -> None:
        self._alternatives = [list(map(ban_for, alternative)) for alternative in assertion.any]
        self._parts = [part for alternative in self._alternatives for part in alternative]
        self.questions = [question for part in self._parts for question in part.questions]

    def concerns(self, tool: ToolNames) -> bool:
        return any(part.concerns(tool) for part in self._parts)

    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        return frozenset().union(*(part.reads_calls_of(tool) for part in self._parts))

    def offence(self, call: Entry, view: View) -> Offence:
        standing = self._caught_up(view)
        own = standing.of_open[call] = self._verdicts(call, view)
        others = (
            standing.of_open.get(c) or self._verdicts(c, view) for c in _under_way(view, call)
        )
        fared = list(map(_worst, zip(own, standing.of_ended, *others, strict=True)))
        if None in fared or (offence := _worst(own)) is None:
            return None
        for verdict in (*fared, offence):
            if isinstance(verdict, Undecided):
                raise Undecided(verdict.doubt)
        return str(offence)

    def catch_up(self, view: View) -> None:
        self._caught_up(view)
        for part in self._parts:
            part.catch_up(view)

    def prepare(self, vocabulary: Vocabulary) -> None:
        for part in self._parts:
            part.prepare(vocabulary)

    def _caught_up(self, view: View) -> _Standing:
        standing = view.kept(self, lambda: _Standing(len(self._alternatives)))
        for entry in view.ended[standing.place :]:
            verdicts = standing.of_open.pop(entry, None)
            if entry.kind == "tool" and not entry.was_blocked:
                # CrewAI refuses some calls before the guard is asked, and they count all the same.
                pairs = zip(standing.of_ended, verdicts or self._verdicts(entry, view), strict=True)
                standing.of_ended = list(map(_worst, pairs))
            standing.place += 1
        return standing

    def _verdicts(self, call: Entry, view: View) -> list[_Verdict]:
        def verdict(part: Ban) -> _Verdict:
            try:
                return part.offence(call, view) if part.concerns(call.known_as) else None
            except Undecided as doubt:
                return Undecided(doubt.doubt)  # without the frames, which hold the run

        return [_worst(list(map(verdict, parts))) for parts in self._alternatives]

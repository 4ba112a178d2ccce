"""Finds whether a tool call that is about to run would break a ban.

The assertion's own SQL decides. This only chooses which calls it needs to see.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence

from crewtrace.evaluation.live.question import LiveQuery, LiveQuestion, OneCall, Undecided
from crewtrace.evaluation.live.runner import RunSoFar
from crewtrace.guard.call_index import CallIndex
from crewtrace.guard.history import HistorySpan, ToolNames
from crewtrace.guard.view import RuleView, as_judged, as_running
from crewtrace.rules import names
from crewtrace.rules.assertions.base import Ban, CallBan, EitherBan, RepeatBan
from crewtrace.rules.vocabulary import Vocabulary

Offence = str | None  # None when the call is innocent; or else any detail that the agent can use


class BanCheck(ABC):
    questions: Sequence[LiveQuestion]

    @abstractmethod
    def concerns(self, tool: ToolNames) -> bool: ...

    @abstractmethod
    def offence(self, call: HistorySpan, view: RuleView) -> Offence:
        """Judge the call, or raise `Undecided`."""

    @abstractmethod
    def catch_up(self, view: RuleView) -> None:
        """Read the calls that have ended since the last time."""

    @abstractmethod
    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        """Return the words in its SQL, among them the columns that it reads."""

    @abstractmethod
    def prepare(self, vocabulary: Vocabulary) -> None: ...


def check_for(ban: Ban) -> BanCheck:
    match ban:
        case CallBan():
            return _OfOneCall(ban)
        case RepeatBan():
            return _Repeats(ban)
        case EitherBan():
            return _Alternatives(ban)


def _is_broken(compiled: LiveQuery, run: RunSoFar) -> bool:
    if (holds := compiled.holds(run)) is None:
        raise compiled.doubt(run)
    return not holds


def _under_way(view: RuleView, call: HistorySpan) -> list[HistorySpan]:
    """List the other running calls. One that awaits its decision will have this one in its past."""
    others = (other for other in view.open("tool") if other is not call)
    return [other for other in others if not (other.is_undecided or other.was_blocked)]


class _OfOneCall(BanCheck):
    """Checks the new call alone, so that an earlier offence is not held against it."""

    def __init__(self, ban: CallBan) -> None:
        self._ban = ban
        self.question = LiveQuestion(ban.compile, of_one_call=True)
        self.questions = [self.question]

    def concerns(self, tool: ToolNames) -> bool:
        return names.matches_any(self._ban.tools, tool) != self._ban.is_allow_list

    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        # An explanation shows the arguments, even where the verdict does not depend on them.
        shown = {"arguments"} if self._ban.lists_calls else set()
        return self.question.reads | shown if self.question.names_tool(tool) else frozenset()

    def offence(self, call: HistorySpan, view: RuleView) -> Offence:
        compiled = self.question.compiled(view.vocabulary)
        others = self._index(view).deciding_calls(call) if compiled.lookups else []
        rows = [*map(as_running, others), as_judged(call)]
        run = view.so_far(self.question, rows)
        if compiled.lookups:  # only then could an unseen call change what is said of this one
            run = run._replace(has_every_call=view.has_every_call)
        return self._ask(compiled, run)

    def catch_up(self, view: RuleView) -> None:
        if self.question.ahead_of_time.lookups:
            self._index(view).catch_up()

    def prepare(self, vocabulary: Vocabulary) -> None:
        compiled = self.question.compiled(vocabulary)
        self._ask(compiled, RunSoFar())
        CallIndex.prepare(compiled)

    def _index(self, view: RuleView) -> CallIndex:
        return view.kept(self, lambda: CallIndex(self.question, view))

    def _ask(self, compiled: LiveQuery, run: RunSoFar) -> Offence:
        if not self._ban.lists_calls:
            return "" if _is_broken(compiled, run) else None
        try:
            return next(iter(compiled.findings(run, OneCall)), None)
        except Undecided:
            raise compiled.doubt(run) from None


class _Made:
    """The calls of one run that ended and were not blocked, by tool and digest of arguments."""

    def __init__(self) -> None:
        self.place = 0
        self.calls: dict[ToolNames, dict[int | None, list[HistorySpan]]] = defaultdict(
            lambda: defaultdict(list)
        )


class _Repeats(BanCheck):
    def __init__(self, ban: RepeatBan) -> None:
        self._limit = ban.limit
        self.question = LiveQuestion(ban.compile)
        self.questions = [self.question]

    def concerns(self, tool: ToolNames) -> bool:
        return True

    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        return self.question.reads

    def offence(self, call: HistorySpan, view: RuleView) -> Offence:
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

    def catch_up(self, view: RuleView) -> None:
        made = view.kept(self, _Made)
        for entry in view.ended[made.place :]:
            if entry.kind == "tool" and not entry.was_blocked:
                made.calls[entry.known_as][_digest(entry)].append(entry)
            made.place += 1

    def prepare(self, vocabulary: Vocabulary) -> None:
        self.question.ahead_of_time.holds(RunSoFar())


def _digest(call: HistorySpan) -> int | None:
    digest: int | None = call.row()["arguments_digest"]
    return digest


_Result = Offence | Undecided  # of one alternative


def _worst(results: Sequence[_Result]) -> _Result:
    broken = (each for each in results if isinstance(each, str))
    return next(broken, next(filter(None, results), None))


class _AlternativeResults:
    """Each alternative's result so far in one run. One that a call has broken stays broken."""

    def __init__(self, alternatives: int) -> None:
        self.place = 0
        self.of_ended: list[_Result] = [None] * alternatives
        self.of_open: dict[HistorySpan, list[_Result]] = {}


class _Alternatives(BanCheck):
    """Checks an `any`: a call offends if it breaks an alternative, and then none would hold."""

    def __init__(self, ban: EitherBan) -> None:
        self._alternatives = [list(map(check_for, each)) for each in ban.alternatives]
        self._parts = [part for alternative in self._alternatives for part in alternative]
        self.questions = [question for part in self._parts for question in part.questions]

    def concerns(self, tool: ToolNames) -> bool:
        return any(part.concerns(tool) for part in self._parts)

    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        return frozenset().union(*(part.reads_calls_of(tool) for part in self._parts))

    def offence(self, call: HistorySpan, view: RuleView) -> Offence:
        results = self._caught_up(view)
        own = results.of_open[call] = self._results_for(call, view)
        others = (
            results.of_open.get(c) or self._results_for(c, view) for c in _under_way(view, call)
        )
        fared = list(map(_worst, zip(own, results.of_ended, *others, strict=True)))
        if None in fared or (offence := _worst(own)) is None:
            return None
        for result in (*fared, offence):
            if isinstance(result, Undecided):
                raise Undecided(result.doubt)
        return str(offence)

    def catch_up(self, view: RuleView) -> None:
        self._caught_up(view)
        for part in self._parts:
            part.catch_up(view)

    def prepare(self, vocabulary: Vocabulary) -> None:
        for part in self._parts:
            part.prepare(vocabulary)

    def _caught_up(self, view: RuleView) -> _AlternativeResults:
        results = view.kept(self, lambda: _AlternativeResults(len(self._alternatives)))
        for entry in view.ended[results.place :]:
            own = results.of_open.pop(entry, None)
            if entry.kind == "tool" and not entry.was_blocked:
                # CrewAI refuses some calls before the guard is asked, and they count all the same.
                pairs = zip(results.of_ended, own or self._results_for(entry, view), strict=True)
                results.of_ended = list(map(_worst, pairs))
            results.place += 1
        return results

    def _results_for(self, call: HistorySpan, view: RuleView) -> list[_Result]:
        def result(part: BanCheck) -> _Result:
            try:
                return part.offence(call, view) if part.concerns(call.known_as) else None
            except Undecided as doubt:
                return Undecided(doubt.doubt)  # without the frames, which hold the run

        return [_worst(list(map(result, parts))) for parts in self._alternatives]

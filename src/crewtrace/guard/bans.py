"""Finds whether a tool call that is about to run would break a ban.

The assertion's own SQL decides. This only chooses which calls it needs to see.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from crewtrace.conventions import TOOL_ARGUMENTS
from crewtrace.evaluation.live.question import LiveQuery, LiveQuestion, OneCall, Undecided
from crewtrace.evaluation.live.runner import RunSoFar
from crewtrace.guard.call_index import CallIndex
from crewtrace.guard.history import HistorySpan, StoredSpan, ToolNames
from crewtrace.guard.past import PastUnknown
from crewtrace.guard.view import RuleView, as_judged, as_running, as_succeeded
from crewtrace.ingest.content import value_digest
from crewtrace.redaction import redact_attribute
from crewtrace.redaction.marks import MARK, MARKS
from crewtrace.rules import names
from crewtrace.rules.assertions.base import Ban, CallBan, CountBan, EitherBan, RepeatBan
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
        case CountBan():
            return _Counts(ban)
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
        self._looks_back = self.question.ahead_of_time.lookups or "inputs" in self.question.reads
        self.questions = [self.question]

    def concerns(self, tool: ToolNames) -> bool:
        return names.matches_any(self._ban.tools, tool) != self._ban.is_allow_list

    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        # An explanation shows the arguments, even where the verdict does not depend on them.
        shown = {"arguments"} if self._ban.lists_calls else set()
        return self.question.reads | shown if self.question.names_tool(tool) else frozenset()

    def offence(self, call: HistorySpan, view: RuleView) -> Offence:
        missing = view.recall() if self._looks_back else None
        compiled = self.question.compiled(view.vocabulary)
        others = self._index(view).deciding_calls(call) if compiled.lookups else []
        rows = [*map(as_running, others), as_judged(call)]
        run = view.so_far(self.question, rows)
        if compiled.lookups:  # only then could an unseen call change what is said of this one
            run = run._replace(has_every_call=view.has_every_call and not missing)
        try:
            return self._ask(compiled, run)
        except Undecided:
            if missing:
                raise PastUnknown(missing) from None
            raise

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
        # Stored calls with a secret in their arguments, by the digest of the rest.
        self.redacted: dict[tuple[ToolNames, int], list[HistorySpan]] = defaultdict(list)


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
        missing = view.recall()
        offence = self._repeat(call, view)
        if offence is None and missing:
            raise PastUnknown(missing)
        return offence

    def _repeat(self, call: HistorySpan, view: RuleView) -> Offence:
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
        unsure = self._alike_but_for_secrets(call, view) if view.earlier.runs else []
        calls = dict.fromkeys([*earlier, *unsure, call])
        if len(calls) <= self._limit:
            return None
        rows = [c.row() | {"arguments_digest": None} if c in unsure else c.row() for c in calls]
        is_broken = _is_broken(self.question.ahead_of_time, RunSoFar(rows))
        return "This very call has been made already" if is_broken else None

    def catch_up(self, view: RuleView) -> None:
        made = view.kept(self, _Made)
        for entry in view.ended[made.place :]:
            if entry.kind == "tool" and not entry.was_blocked:
                made.calls[entry.known_as][_digest(entry)].append(entry)
                if _is_redacted(entry):
                    made.redacted[entry.known_as, _digest_less_secrets(entry)].append(entry)
            made.place += 1

    def _alike_but_for_secrets(self, call: HistorySpan, view: RuleView) -> list[HistorySpan]:
        """List stored calls that may be this one, which the guard sees before it is redacted."""
        ended = view.kept(self, _Made).redacted
        running = [each for each in view.open("tool") if _is_redacted(each)]
        if not (ended or running) or _digest(call) is None:
            return []
        own = call.known_as, _digest_less_secrets(call)
        alike = [each for each in running if (each.known_as, _digest_less_secrets(each)) == own]
        return ended.get(own, []) + alike

    def prepare(self, vocabulary: Vocabulary) -> None:
        self.question.ahead_of_time.holds(RunSoFar())


def _digest(call: HistorySpan) -> int | None:
    digest: int | None = call.row()["arguments_digest"]
    return digest


def _is_redacted(call: HistorySpan) -> bool:
    if not isinstance(call, StoredSpan) or _digest(call) is None:
        return False
    return MARKS.search(call.row()["arguments"]) is not None


def _digest_less_secrets(call: HistorySpan) -> int:
    redacted = redact_attribute(TOOL_ARGUMENTS, call.row()["arguments"])
    return value_digest(json.loads(MARKS.sub(MARK, redacted)))


class _Limit(NamedTuple):
    tool: str
    few_enough: LiveQuestion
    none: LiveQuestion


class _Counts(BanCheck):
    """Checks the upper limits of `calls`, as if this call and those beside it had succeeded."""

    def __init__(self, ban: CountBan) -> None:
        self._limits = [
            _Limit(each.tool, LiveQuestion(each.compile), LiveQuestion(each.compile_none))
            for each in ban.limits
        ]
        self.questions = [each.few_enough for each in self._limits]

    def concerns(self, tool: ToolNames) -> bool:
        return names.matches_any([each.tool for each in self._limits], tool)

    def reads_calls_of(self, tool: ToolNames) -> frozenset[str]:
        return frozenset().union(*(each.reads for each in self.questions if each.names_tool(tool)))

    def offence(self, call: HistorySpan, view: RuleView) -> Offence:
        missing = view.recall()
        for limit in self._limits:
            is_its_tool = names.matches_any([limit.tool], call.known_as)
            if is_its_tool and self._passes(limit, call, view, missing):
                return "It has been called as often as the rule allows"
        return None

    def _passes(
        self, limit: _Limit, call: HistorySpan, view: RuleView, missing: str | None
    ) -> bool:
        question, own = limit.few_enough, as_succeeded(call)
        others = {
            each: as_succeeded(each) if _is_running_here(each) else each.row()
            for each in view.entries("tool")
            if question.names_tool(each.known_as) and not (each.is_undecided or each.was_blocked)
        }
        compiled = question.compiled(view.vocabulary)
        run = view.so_far(question, [*others.values(), own])
        run = run._replace(has_every_call=view.has_every_call and not missing)
        if (holds := compiled.holds(run)) is True:
            return False
        # An earlier excess is not held against a call that `args` leaves out of the count.
        origins = (r for c, r in others.items() if not names.matches_any([limit.tool], c.known_as))
        alone = view.so_far(question, [*origins, own])
        if not _is_broken(limit.none.compiled(view.vocabulary), alone):
            return False
        if holds is None:
            raise PastUnknown(missing) if missing else compiled.doubt(run)
        return True

    def catch_up(self, view: RuleView) -> None:
        """Keep nothing: a tool with a limit has few calls."""

    def prepare(self, vocabulary: Vocabulary) -> None:
        for limit in self._limits:
            for question in (limit.few_enough, limit.none):
                question.compiled(vocabulary).holds(RunSoFar())


def _is_running_here(call: HistorySpan) -> bool:
    return call.is_open and not isinstance(call, StoredSpan)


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
        missing = view.recall()
        results = self._caught_up(view)
        own = results.of_open[call] = self._results_for(call, view)
        others = (
            results.of_open.get(c) or self._results_for(c, view) for c in _under_way(view, call)
        )
        fared = list(map(_worst, zip(own, results.of_ended, *others, strict=True)))
        if (offence := _worst(own)) is None:
            return None
        if None in fared:
            if missing:  # an earlier run may have broken the alternative that is left
                raise PastUnknown(missing)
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

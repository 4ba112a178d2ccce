"""Selects the part of a run, and of its past, that one rule is about."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from crewtrace import conventions as names
from crewtrace.evaluation.live.question import LiveQuestion
from crewtrace.evaluation.live.runner import JUDGED, TOP, RunSoFar
from crewtrace.evaluation.live.scope import LiveScope, LiveVocabulary
from crewtrace.guard.history import History, HistorySpan, Lineage, SpanLog, StoredSpan
from crewtrace.guard.past import Past, Recalled
from crewtrace.rules.assertions.messages import RUNNING
from crewtrace.rules.plan import Row
from crewtrace.rules.rule import Rule
from crewtrace.rules.vocabulary import Noun

PARTS: tuple[Noun, ...] = ("crew", "task", "agent")
_LATER_NS = 2**62


Kept = TypeVar("Kept")


class RuleView:
    """The spans in one rule's scope, as of the last `refresh`. Read it under the run's lock."""

    def __init__(
        self, rule: Rule, history: History, past: Past, vocabulary: LiveVocabulary
    ) -> None:
        self.vocabulary = vocabulary
        self.has_every_call = True
        self.ended: list[HistorySpan] = []  # in the order they were seen to end
        self.earlier = Recalled()  # as of the last `recall`
        self._history, self._past, self._per = history, past, rule.settings.per
        self._parts = [(noun, named) for noun in PARTS if (named := getattr(rule.settings, noun))]
        self._inside: dict[Lineage, bool] = {}
        self._by_kind: dict[str, list[HistorySpan]] = defaultdict(list)
        self._open: dict[HistorySpan, None] = {}
        self._seen: dict[SpanLog, tuple[int, int]] = {}  # how many had begun, and ended
        self._kept: dict[object, Any] = {}

    def refresh(self) -> None:
        """Take in the spans that have begun or ended since the last time."""
        self._take_in(self._history)

    def recall(self, kind: str | None = "tool") -> str | None:
        """Take in the run's past, and say why it may lack spans of this kind, if it may."""
        if not self._past.may_exist(self._per):
            return None
        self.earlier = self._past.recall(self._per)
        for log in self.earlier.logs:
            self._take_in(log)
        return self.earlier.lacks(kind)

    def _take_in(self, log: SpanLog) -> None:
        had_begun, had_ended = self._seen.get(log, (0, 0))
        ended = log.ended[had_ended:]  # first, so that each is among those begun
        begun = log.begun[had_begun:]
        for entry in list(filter(self.includes, begun)):
            self._by_kind[entry.kind].append(entry)
            self._open[entry] = None
        for entry in filter(self.includes, ended):
            self._open.pop(entry, None)
            self.ended.append(entry)
        self._seen[log] = had_begun + len(begun), had_ended + len(ended)

    def kept(self, owner: object, make: Callable[[], Kept]) -> Kept:
        """Give what `owner` remembers of this run, so that no decision reads all of it again."""
        if owner not in self._kept:
            self._kept[owner] = make()
        return cast(Kept, self._kept[owner])

    def includes(self, entry: HistorySpan) -> bool:
        if entry.lineage not in self._inside:
            self._inside[entry.lineage] = all(self._is_in(p, entry.lineage) for p in self._parts)
        return self._inside[entry.lineage]

    def entries(self, kind: str) -> Sequence[HistorySpan]:
        return self._by_kind[kind]

    def open(self, kind: str | None = None) -> list[HistorySpan]:
        return [entry for entry in self._open if kind in (None, entry.kind)]

    def is_top(self, entry: HistorySpan) -> bool:
        """Tell whether its time is the scope's: it is the named agent, task or crew, or the run."""
        is_root = entry.is_root
        if not self._parts:
            return is_root
        innermost = self._parts[-1]
        kinds = ("crew", "flow") if innermost[0] == "crew" else (innermost[0],)
        is_of_kind = entry.kind in kinds or (is_root and "crew" in kinds)
        return is_of_kind and self._is_in(innermost, ((innermost[0], entry.subject),))

    def so_far(self, question: LiveQuestion, rows: Iterable[Row]) -> RunSoFar:
        root = self._history.root
        if root and "inputs" in question.reads:
            earlier = [{"inputs": r.inputs, "inputs_cut": r.inputs_cut} for r in self.earlier.runs]
            earlier += [{"inputs": None, "inputs_cut": False}] if self.earlier.missing else []
            return RunSoFar(list(rows), *root.content(names.INPUTS), earlier_inputs=earlier)
        return RunSoFar(list(rows))

    def _is_in(self, part: tuple[Noun, tuple[str, ...]], lineage: Lineage) -> bool:
        noun, patterns = part
        subjects = LiveScope(self.vocabulary).named(patterns, noun)
        kinds = ("crew", "flow") if noun == "crew" else (noun,)
        return any(kind in kinds and name in subjects for kind, name in lineage)


def as_running(entry: HistorySpan) -> Row:
    """Return a span's row, with a running call given a later end.

    The engine takes a call with no end for one whose end was lost, and is in doubt. That is
    left so for another run's call, which may have been killed.
    """
    row = entry.row()
    if row["end_ns"] or entry.kind != "tool" or isinstance(entry, StoredSpan):
        return row
    return {**row, "end_ns": _LATER_NS, "outcome": row["outcome"] or RUNNING}


def as_succeeded(entry: HistorySpan) -> Row:
    return {**entry.row(), "end_ns": _LATER_NS, "outcome": "ok"}


def as_judged(entry: HistorySpan) -> Row:
    return {**as_running(entry), JUDGED: True}


def as_top_until_now(entry: HistorySpan) -> Row:
    return {**entry.row(), TOP: True, "end_ns": entry.start_ns + entry.elapsed_ns}

"""The part of a run that one rule is about."""

from __future__ import annotations

from collections.abc import Iterable

from crewtrace import conventions as names
from crewtrace.guard.history import Entry, History, Lineage
from crewtrace.guard.live import LiveScope, LiveVocabulary
from crewtrace.guard.questions import Question
from crewtrace.guard.scratch import JUDGED, TOP, RunSoFar
from crewtrace.rules.plan import Row
from crewtrace.rules.rule import Rule
from crewtrace.rules.vocabulary import Noun

PARTS: tuple[Noun, ...] = ("crew", "task", "agent")
_LATER_NS = 2**62


class View:
    def __init__(self, rule: Rule, history: History, vocabulary: LiveVocabulary) -> None:
        self.vocabulary = vocabulary
        self._history = history
        self._parts = [(noun, named) for noun in PARTS if (named := getattr(rule.settings, noun))]
        self._inside: dict[Lineage, bool] = {}

    def includes(self, entry: Entry) -> bool:
        if entry.lineage not in self._inside:
            self._inside[entry.lineage] = all(self._is_in(p, entry.lineage) for p in self._parts)
        return self._inside[entry.lineage]

    def entries(self, kind: str | None = None) -> list[Entry]:
        entries = self._history.entries(kind)
        return list(filter(self.includes, entries)) if self._parts else entries

    def tops(self) -> list[Entry]:
        """The spans whose time is the scope's: the named agent's, task's or crew's, or the run."""
        root = self._history.root
        if not self._parts:
            return [root] if root else []
        innermost = self._parts[-1]
        kinds = ("crew", "flow") if innermost[0] == "crew" else (innermost[0],)
        return [
            entry
            for entry in self.entries()
            if (entry.kind in kinds or (entry is root and "crew" in kinds))
            and self._is_in(innermost, ((innermost[0], entry.subject),))
        ]

    def so_far(self, question: Question, rows: Iterable[Row], status: str = "ok") -> RunSoFar:
        root = self._history.root
        if root and "inputs" in question.reads:
            return RunSoFar(list(rows), status, *root.content(names.INPUTS))
        return RunSoFar(list(rows), status)

    def _is_in(self, part: tuple[Noun, tuple[str, ...]], lineage: Lineage) -> bool:
        noun, patterns = part
        subjects = LiveScope(self.vocabulary).named(patterns, noun)
        kinds = ("crew", "flow") if noun == "crew" else (noun,)
        return any(kind in kinds and name in subjects for kind, name in lineage)


def as_ending_later(entry: Entry) -> Row:
    """The engine takes a call with no end for one whose end was lost, and is in doubt."""
    row = entry.row()
    return row if row["end_ns"] else {**row, "end_ns": _LATER_NS, "outcome": row["outcome"] or "ok"}


def as_judged(entry: Entry) -> Row:
    return {**as_ending_later(entry), JUDGED: True}


def as_top_until_now(entry: Entry) -> Row:
    return {**entry.row(), TOP: True, "end_ns": entry.end_ns or entry.clock.now_ns()}

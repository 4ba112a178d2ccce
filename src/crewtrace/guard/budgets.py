"""Finds whether a run has passed the ceiling of a budget."""

from __future__ import annotations

from crewtrace.evaluation.live.question import LiveQuestion, Undecided
from crewtrace.evaluation.live.runner import RunSoFar
from crewtrace.guard.history import HistorySpan
from crewtrace.guard.past import PastUnknown
from crewtrace.guard.totals import RunningTotals
from crewtrace.guard.view import RuleView, as_top_until_now
from crewtrace.rules.assertions.base import Ceiling
from crewtrace.rules.plan import Row

BILLED = "billed"  # the moment when a billed call has ended; the others are kinds about to start
_DUE_AT = {"billed": BILLED, "llm": "llm", "step": "llm", "tool": "tool"}  # by meter


class Budget:
    def __init__(self, ceiling: Ceiling) -> None:
        self._meter, self._limit = ceiling.meter, ceiling.limit
        self.question = LiveQuestion(ceiling.compile)

    def is_due(self, moment: str) -> bool:
        return moment != BILLED if self._meter == "clock" else moment == _DUE_AT[self._meter]

    def excess(self, view: RuleView, is_in_scope: bool) -> str | None:
        """Say what was spent and what was allowed. `is_in_scope` is about the work to start."""
        missing = view.recall({"billed": "llm", "clock": None}.get(self._meter, self._meter))
        try:
            if found := self._excess(view, is_in_scope):
                return f"{found}, counting earlier runs" if view.earlier.runs else found
        except Undecided:
            if not missing:
                raise
        if missing:
            raise PastUnknown(missing)
        return None

    def _excess(self, view: RuleView, is_in_scope: bool) -> str | None:
        if self._meter == "clock":
            return self._over_time(view)
        if self._meter != "billed":
            return self._over_count(view, self._meter, is_in_scope)
        totals = self._totals(view)
        if (holds := totals.holds()) is None:
            raise Undecided
        return None if holds else self.question.ahead_of_time.findings(totals.whole_run())[0]

    def catch_up(self, view: RuleView) -> None:
        if self._meter == "billed":
            self._totals(view).catch_up()

    def _totals(self, view: RuleView) -> RunningTotals:
        return view.kept(self, lambda: RunningTotals(self.question, view, _billed))

    def _over_count(self, view: RuleView, kind: str, is_in_scope: bool) -> str | None:
        entries = view.entries(kind)
        coming = [{"kind": "llm"}] if kind == "llm" and is_in_scope else []
        if len(entries) + len(coming) <= self._limit:
            return None
        found = self._finding([*(entry.row() for entry in entries), *coming])
        return found and ("would have " if kind == "llm" else "") + found

    def _over_time(self, view: RuleView) -> str | None:
        clock = view.kept(self, lambda: _Clock(view))
        if clock.elapsed_ns() <= self._limit * 1e9:
            return None
        return self._finding([as_top_until_now(top) for top in clock.tops()])

    def _finding(self, rows: list[Row]) -> str | None:
        compiled, run = self.question.ahead_of_time, RunSoFar(rows)
        if (holds := compiled.holds(run)) is None:
            raise Undecided
        return None if holds else compiled.findings(run)[0]


def _billed(entry: HistorySpan, _view: RuleView) -> Row | None:
    return entry.row() if entry.is_billed and entry.end_ns else None


class _Clock:
    """The time that a scope has taken."""

    def __init__(self, view: RuleView) -> None:
        self._view, self._place = view, 0
        self._ended_ns = 0

    def elapsed_ns(self) -> int:
        view = self._view
        self._ended_ns += sum(e.elapsed_ns for e in view.ended[self._place :] if view.is_top(e))
        self._place = len(view.ended)
        return self._ended_ns + sum(e.elapsed_ns for e in view.open() if view.is_top(e))

    def tops(self) -> list[HistorySpan]:
        return list(filter(self._view.is_top, [*self._view.ended, *self._view.open()]))

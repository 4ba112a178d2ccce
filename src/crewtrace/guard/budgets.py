"""Whether a run has passed the ceiling of a budget."""

from __future__ import annotations

from crewtrace.guard.history import Entry
from crewtrace.guard.live import Undecided
from crewtrace.guard.questions import Question
from crewtrace.guard.scratch import RunSoFar
from crewtrace.guard.timing import limit_of
from crewtrace.guard.totals import Totals
from crewtrace.guard.view import View, as_top_until_now
from crewtrace.rules.assertions.budgets import Duration, LlmCalls, Steps, ToolCalls
from crewtrace.rules.assertions.measured import Measured
from crewtrace.rules.plan import Row

BILLED = "billed"  # the moment when a billed call has ended; the others are kinds about to start
_COUNTS: dict[type[Measured], tuple[str, str | None]] = {
    LlmCalls: ("llm", "llm"),
    Steps: ("llm", "step"),
    ToolCalls: ("tool", "tool"),
}


class Budget:
    def __init__(self, ceiling: Measured) -> None:
        self._ceiling, self._limit = ceiling, limit_of(ceiling)
        self._moment, self._counted = _COUNTS.get(type(ceiling), (BILLED, None))
        self.question = Question(ceiling.compile)

    def is_due(self, moment: str) -> bool:
        return moment != BILLED if isinstance(self._ceiling, Duration) else moment == self._moment

    def excess(self, view: View, is_in_scope: bool) -> str | None:
        """What was spent and what was allowed. `is_in_scope` is about the work that is to start."""
        if self._counted is not None:
            return self._over_count(view, self._counted, is_in_scope)
        if isinstance(self._ceiling, Duration):
            return self._over_time(view)
        totals = self._totals(view)
        if (holds := totals.holds()) is None:
            raise Undecided
        return None if holds else self.question.ahead_of_time.findings(totals.whole_run())[0]

    def catch_up(self, view: View) -> None:
        if self._counted is None and not isinstance(self._ceiling, Duration):
            self._totals(view).catch_up()

    def _totals(self, view: View) -> Totals:
        return view.kept(self, lambda: Totals(self.question, view, _billed))

    def _over_count(self, view: View, kind: str, is_in_scope: bool) -> str | None:
        entries = view.entries(kind)
        coming = [{"kind": "llm"}] if kind == "llm" and is_in_scope else []
        if len(entries) + len(coming) <= self._limit:
            return None
        found = self._finding([*(entry.row() for entry in entries), *coming])
        return found and ("would have " if isinstance(self._ceiling, LlmCalls) else "") + found

    def _over_time(self, view: View) -> str | None:
        clock = view.kept(self, lambda: _Clock(view))
        if clock.elapsed_ns() <= self._limit * 1e9:
            return None
        return self._finding([as_top_until_now(top) for top in clock.tops()])

    def _finding(self, rows: list[Row]) -> str | None:
        compiled, run = self.question.ahead_of_time, RunSoFar(rows)
        if (holds := compiled.holds(run)) is None:
            raise Undecided
        return None if holds else compiled.findings(run)[0]


def _billed(entry: Entry, _view: View) -> Row | None:
    return entry.row() if entry.is_billed and entry.end_ns else None


class _Clock:
    """The time that a scope has taken."""

    def __init__(self, view: View) -> None:
        self._view, self._place = view, 0
        self._ended_ns = 0

    def elapsed_ns(self) -> int:
        view = self._view
        self._ended_ns += sum(e.elapsed_ns for e in view.ended[self._place :] if view.is_top(e))
        self._place = len(view.ended)
        return self._ended_ns + sum(e.elapsed_ns for e in view.open() if view.is_top(e))

    def tops(self) -> list[Entry]:
        return list(filter(self._view.is_top, [*self._view.ended, *self._view.open()]))

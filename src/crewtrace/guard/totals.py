"""Asks a question about a whole run, of its newest spans and of the totals of the others.

One that does not add up, such as a `sequence`, is asked of every span that it may read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from crewtrace.evaluation.live.question import LiveQuery, LiveQuestion
from crewtrace.evaluation.live.runner import RowsRunner, RunSoFar
from crewtrace.guard.history import HistorySpan
from crewtrace.guard.view import RuleView
from crewtrace.rules.plan import Row


class RunningTotals:
    def __init__(
        self,
        question: LiveQuestion,
        view: RuleView,
        row: Callable[[HistorySpan, RuleView], Row | None],
    ) -> None:
        """Start at zero.

        `row` gives a span as the question is to see it, or None to leave it out.
        """
        self._question, self._view, self._row = question, view, row
        self._compiled = question.ahead_of_time
        self._carried: Sequence[float] = ()
        self._rows: list[Row] = []  # of ended spans that are not in those totals
        self._place = 0  # how many of the ended spans are in the one or the other

    def holds(self) -> bool | None:
        compiled = self._take_in()
        return compiled.holds(self._run([*self._rows, *self._rows_of(self._view.open())]))

    def catch_up(self) -> None:
        compiled = self._take_in()
        if compiled.totals and self._rows:
            query = f"SELECT {', '.join(compiled.totals)} FROM {compiled.table}"
            [self._carried], self._rows = RowsRunner(self._run(self._rows)).rows(query), []

    def whole_run(self) -> RunSoFar:
        """Give every span, which an explanation needs."""
        rows = self._rows_of([*self._view.ended, *self._view.open()])
        return self._view.so_far(self._question, rows)

    def _take_in(self) -> LiveQuery:
        compiled = self._question.compiled(self._view.vocabulary)
        if compiled is not self._compiled:  # the run used a new name that a pattern stands for
            self._compiled, self._carried, self._rows, self._place = compiled, (), [], 0
        self._rows += self._rows_of(self._view.ended[self._place :])
        self._place = len(self._view.ended)
        return compiled

    def _rows_of(self, entries: Iterable[HistorySpan]) -> list[Row]:
        return [row for entry in entries if (row := self._row(entry, self._view))]

    def _run(self, rows: Iterable[Row]) -> RunSoFar:
        return self._view.so_far(self._question, rows)._replace(carried=self._carried)

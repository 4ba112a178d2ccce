"""Whether a run has passed the ceiling of a budget."""

from __future__ import annotations

from crewtrace.guard.live import Undecided
from crewtrace.guard.questions import Question
from crewtrace.guard.scratch import RunSoFar
from crewtrace.guard.timing import limit_of
from crewtrace.guard.view import View, as_top_until_now
from crewtrace.rules.assertions.budgets import Duration, LlmCalls, Steps, ToolCalls
from crewtrace.rules.assertions.measured import Measured
from crewtrace.rules.plan import Row

BILLED = "billed"  # the moment when a model call has ended; the others are kinds about to start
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
        rows = self._rows(view, is_in_scope)
        if not rows:
            return None
        compiled, run = self.question.ahead_of_time, RunSoFar(rows)
        if (holds := compiled.holds(run)) is None:
            raise Undecided
        if holds:
            return None
        found = compiled.findings(run)[0]
        return f"would have {found}" if isinstance(self._ceiling, LlmCalls) else found

    def _rows(self, view: View, is_in_scope: bool) -> list[Row]:
        """None at all when they plainly cannot reach the limit."""
        if isinstance(self._ceiling, Duration):
            tops = view.tops()
            may_be_over = sum(top.elapsed_ns for top in tops) > self._limit * 1e9
            return list(map(as_top_until_now, tops)) if may_be_over else []
        if self._counted is None:
            return [call.row() for call in view.entries("llm") if call.end_ns]
        entries = view.entries(self._counted)
        coming = [{"kind": "llm"}] if self._counted == "llm" and is_in_scope else []
        if len(entries) + len(coming) <= self._limit:
            return []
        return [*(entry.row() for entry in entries), *coming]

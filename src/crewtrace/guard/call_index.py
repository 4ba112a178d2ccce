"""Indexes a run's calls, to find the few that can decide a new one without reading the rest.

The engine's lookups give each call's keys. As in their joins, only the earliest call with a key
can matter. The engine is then shown those calls, and decides.
"""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from crewtrace.evaluation.live.question import LiveQuery, LiveQuestion
from crewtrace.evaluation.live.runner import RowsRunner, RunSoFar
from crewtrace.guard.history import HistorySpan
from crewtrace.guard.view import RuleView, as_judged
from crewtrace.rules.lookups import PhraseLookup


class _Text(NamedTuple):
    end_ns: int
    text: str
    call: HistorySpan


class CallIndex:
    def __init__(self, question: LiveQuestion, view: RuleView) -> None:
        self._question, self._view = question, view
        self._place = 0  # how many of the ended spans it has taken in
        # By lookup and key, and then by the tests that the call passes.
        self._earliest: dict[tuple[int, str], dict[str, HistorySpan]] = defaultdict(dict)
        self._texts: dict[int, list[_Text]] = defaultdict(list)  # by lookup, earliest first
        self._latest: dict[str, HistorySpan] = {}  # by tool: an explanation names the nearest call

    @staticmethod
    def prepare(compiled: LiveQuery) -> None:
        if compiled.lookups:
            RowsRunner(RunSoFar()).rows(compiled.keys_query)

    def catch_up(self) -> None:
        self._take_in(None)

    def deciding_calls(self, call: HistorySpan) -> list[HistorySpan]:
        """Give the other calls that the engine must see, to judge this one."""
        compiled = self._question.compiled(self._view.vocabulary)
        found = [each for probe in self._take_in(call) for each in self._under(compiled, *probe)]
        found += [*self._latest.values(), *self._view.open("tool")]
        return [e for e in dict.fromkeys(found) if e is not call and e.subject in compiled.tools]

    def _take_in(self, judged: HistorySpan | None) -> list[tuple[int, str]]:
        """File the calls that have ended, and give the keys that the judged call looks for."""
        view = self._view
        compiled = self._question.compiled(view.vocabulary)
        ended = view.ended[self._place :]
        calls = {e.id: e for e in ended if e.kind == "tool" and e.subject in compiled.tools}
        rows = [each.row() for each in calls.values()] + ([as_judged(judged)] if judged else [])
        probes = []
        found = RowsRunner(RunSoFar(rows)).rows(compiled.keys_query) if rows else []
        for lookup, span_id, key, passed in found:
            if passed is None:
                probes.append((lookup, key))
            elif span_id in calls and key is not None and "y" in passed:
                self._file(compiled, lookup, key, passed, calls[span_id])
        for call in calls.values():
            if call.start_ns >= self._latest.get(call.subject, call).start_ns:
                self._latest[call.subject] = call
        self._place += len(ended)
        return [(lookup, key) for lookup, key in probes if key is not None]

    def _file(
        self, compiled: LiveQuery, lookup: int, key: str, passed: str, call: HistorySpan
    ) -> None:
        if isinstance(compiled.lookups[lookup], PhraseLookup):
            insort(self._texts[lookup], _Text(_end(call), key, call), key=lambda each: each.end_ns)
        else:
            alike = self._earliest[lookup, key]
            alike[passed] = min(alike.get(passed, call), call, key=_end)

    def _under(self, compiled: LiveQuery, lookup: int, key: str) -> Iterator[HistorySpan]:
        if not isinstance(compiled.lookups[lookup], PhraseLookup):
            yield from self._earliest.get((lookup, key), {}).values()
        elif first := next((each for each in self._texts[lookup] if key in each.text), None):
            yield first.call


def _end(call: HistorySpan) -> int:
    return call.end_ns or 0

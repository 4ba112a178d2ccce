"""Works out what each run adds to the counters, so that reading it again adds only what is new."""

from __future__ import annotations

from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from crewtrace.model.run import Run
from crewtrace.server.live_check import ABSENT_PARENT_S
from crewtrace.server.metrics import catalogue
from crewtrace.server.metrics.catalogue import Family
from crewtrace.server.metrics.totals import SUM, Cell, Labels
from crewtrace.store import changes
from crewtrace.store.changes import Cursor
from crewtrace.store.protocol import Store
from crewtrace.store.spans import SpanUsage, usage
from crewtrace.store.verdicts import with_absent_parent

MOST_RUNS = 20_000
STALLED_AFTER_S = 600


class Series(NamedTuple):
    family: Family
    labels: Labels
    cell: Cell

    @property
    def quantity(self) -> Hashable:
        """The quantity that the series measures. Late spans can move an amount within one."""
        if self.family is catalogue.VERDICTS:
            return self
        return self.family, self.cell if self.cell in (SUM, "input", "output") else None


_shared = lru_cache(maxsize=10_000)(Series)  # runs hold much the same series


class Amounts(dict[Series, float]):
    is_timed = True  # a transcript's times only keep its order

    def add(self, family: Family, labels: Labels, amount: float | None, cell: Cell = "") -> None:
        if amount is not None:
            series = _shared(family, labels, cell)
            self[series] = self.get(series, 0) + amount

    def observe(self, family: Family, labels: Labels, nanoseconds: int) -> None:
        if not self.is_timed:
            return
        seconds = max(0, nanoseconds) / 1e9
        self.add(family, labels, 1, bisect_left(family.buckets, seconds))
        self.add(family, labels, seconds, SUM)


class CountedRuns:
    def __init__(self) -> None:
        self._runs: OrderedDict[str, Amounts] = OrderedDict()

    def increase(self, run_id: str, amounts: Amounts) -> Amounts:
        """Give what to add, so that each of the run's quantities totals the most it has been."""
        counted = self._runs.pop(run_id, Amounts())
        room: dict[Hashable, float] = defaultdict(float)
        for sign, all_series in ((1, amounts), (-1, counted)):
            for series, amount in all_series.items():
                room[series.quantity] += sign * amount
        increase = Amounts()
        for series, amount in amounts.items():
            increase[series] = max(0, min(amount - counted.get(series, 0), room[series.quantity]))
            room[series.quantity] -= increase[series]
            counted[series] = counted.get(series, 0) + increase[series]
        self._runs[run_id] = counted
        if len(self._runs) > MOST_RUNS:
            self._runs.popitem(last=False)
        return increase


class Change(NamedTuple):
    run_id: str
    amounts: Amounts
    has_ended: bool
    due_ns: int  # more spans may still say whose calls these are; 0 when none are expected


def new_verdicts(db: Store, after: Cursor, upto: Cursor) -> dict[str, Amounts]:
    by_run: dict[str, Amounts] = defaultdict(Amounts)
    for each in changes.verdicts(db, after, upto):  # a run in two traces has each verdict twice
        series = _shared(catalogue.VERDICTS, (each.rule, each.severity), each.verdict)
        by_run[each.run_id][series] = 1
    return by_run


def changed_runs(db: Store, after: Cursor, upto: Cursor) -> list[Change]:
    if not (changed := changes.runs(db, after, upto)):
        return []
    by_run = {run.run_id: _of_run(run) for run, _ in changed}
    for span in usage(db, [run for run, _ in changed]):
        _add_span(span, by_run[span.run_id])
    doubtful = with_absent_parent(db, by_run)
    found = []
    for run, changed_ns in changed:
        stalls_in_s = max(STALLED_AFTER_S - run.idle_s, 0)  # a heartbeat is a change, too
        wait_s = ABSENT_PARENT_S * (run.run_id in doubtful) if run.has_ended else stalls_in_s
        due_ns = changed_ns + int(wait_s * 1e9) if wait_s else 0
        found.append(Change(run.run_id, by_run[run.run_id], run.has_ended, due_ns))
    return found


def _of_run(run: Run) -> Amounts:
    amounts, crew = Amounts(), (run.name or "",)
    amounts.is_timed = run.is_timed
    amounts.add(catalogue.STALLED, crew, int(not run.has_ended))
    if run.has_ended:
        amounts.add(catalogue.RUNS, crew, 1, run.status)
        amounts.observe(catalogue.RUN_SECONDS, crew, run.end_ns - run.start_ns)
    return amounts


def _add_span(span: SpanUsage, amounts: Amounts) -> None:
    model = span.model or ""
    spender = (span.agent or "", model)
    amounts.add(catalogue.TOKENS, spender, span.input_tokens, "input")
    amounts.add(catalogue.TOKENS, spender, span.output_tokens, "output")
    amounts.add(catalogue.CACHED_TOKENS, spender, span.cached_tokens)
    amounts.add(catalogue.COST, spender, span.cost_usd)
    if span.duration_ns is None:
        return
    if span.kind == "llm":
        amounts.add(catalogue.LLM_CALLS, spender, 1, "error" if span.status == "error" else "ok")
        amounts.add(catalogue.UNPRICED, (model,), int(span.cost_usd is None))
        amounts.observe(catalogue.LLM_SECONDS, (model,), span.duration_ns)
    elif span.kind == "tool":
        tool = (span.subject or "",)
        amounts.add(catalogue.TOOL_CALLS, tool, 1, span.outcome)
        amounts.observe(catalogue.TOOL_SECONDS, tool, span.duration_ns)

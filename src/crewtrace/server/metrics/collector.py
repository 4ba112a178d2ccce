"""Counting what reaches the store while the sidecar runs, however it came.

The store's own sums would not do: a prune lowers them, which Prometheus takes for a restart.
"""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from prometheus_client import Metric

from crewtrace.errors import CrewtraceError
from crewtrace.server.activity import Figures
from crewtrace.server.log import RecurringProblem
from crewtrace.server.metrics import changes, self_metrics
from crewtrace.server.metrics.changes import Change, Cursor
from crewtrace.server.metrics.counted_runs import MOST_RUNS, Amounts, CountedRuns
from crewtrace.server.metrics.totals import CounterValues
from crewtrace.store.database import reading

_READ_FOR_S = 0.5  # in one scrape; the next goes on from there


class Collector:
    def __init__(self, store: str | None) -> None:
        self._store = store
        self._lock = threading.Lock()  # of the totals; never held while the store is read
        self._reader = ThreadPoolExecutor(1, "crewtrace-metrics")
        self._update: Future[None] | None = None
        self._is_readable = True
        self._trouble = RecurringProblem(
            "the metrics stand still", "The metrics are current again."
        )
        self._ledger = CountedRuns()
        self._totals = CounterValues()
        self._waiting: dict[str, Change] = {}
        now = time.time_ns()
        self._place = Cursor(now, now)
        with suppress(CrewtraceError):
            self._note_earlier_runs()

    def update(self, wait_s: float | None) -> None:
        """A busy store must not fail the scrape, so the reading goes on after the wait is over."""
        with self._lock:
            if self._update is None or self._update.done():
                self._update = self._reader.submit(self._try_to_catch_up)
        wait([self._update], wait_s)

    def families(self, figures: Figures, *, is_scraper: bool) -> list[Metric]:
        readable = "0 while the counters cannot be updated."
        with self._lock:
            self_metrics.record(figures, self._totals)
            return [
                *self._totals.families(is_scraper=is_scraper),
                self_metrics.gauge("store_readable", readable, self._is_readable),
            ]

    def scraped(self) -> None:
        with self._lock:
            self._totals.scraped()

    def _try_to_catch_up(self) -> None:
        try:
            self._catch_up()
        except Exception as error:
            self._is_readable = False
            self._trouble.began(error)
        else:
            self._is_readable = True
            self._trouble.ended()

    def _note_earlier_runs(self) -> None:
        """So that a span which straggles in after a restart does not count its whole run again."""
        with reading(self._store) as db:
            after = changes.last_batch(db)
            while (upto := changes.next_place(db, after)) != after:
                for change in changes.runs(db, after, upto):
                    if change.has_ended:
                        self._ledger.news(change.run_id, change.amounts)
                for run_id, amounts in changes.verdicts(db, after, upto).items():
                    self._ledger.news(run_id, amounts)
                after = upto
        self._place = after

    def _catch_up(self) -> None:
        deadline = time.monotonic() + _READ_FOR_S
        while self._read_batch():
            if time.monotonic() > deadline:
                return  # a waiting run's further spans may be among those still unread
        now = time.time_ns()
        for change in [each for each in self._waiting.values() if each.due_ns <= now]:
            self._settle(change)

    def _read_batch(self) -> bool:
        """Whether there is more to read."""
        with reading(self._store) as db:
            after, upto = self._place, changes.next_place(db, self._place)
            if upto == after:
                return False
            runs, verdicts = changes.runs(db, after, upto), changes.verdicts(db, after, upto)
            has_more = changes.next_place(db, upto) != upto
        self._place = upto
        for change in runs:
            self._waiting[change.run_id] = change
            if not change.due_ns:
                self._settle(change)
            elif len(self._waiting) > MOST_RUNS:
                self._settle(next(iter(self._waiting.values())))
        for run_id, amounts in verdicts.items():
            self._count(run_id, amounts)
        return has_more

    def _settle(self, change: Change) -> None:
        del self._waiting[change.run_id]
        self._count(change.run_id, change.amounts)

    def _count(self, run_id: str, amounts: Amounts) -> None:
        with self._lock:
            for entry, amount in self._ledger.news(run_id, amounts).items():
                self._totals.add(*entry, amount)

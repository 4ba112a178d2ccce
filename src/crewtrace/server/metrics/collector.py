"""Counts what reaches the store while the sidecar runs, and adds the sidecar's own figures.

The store's own sums would not do: a prune lowers them, which Prometheus takes for a restart.
"""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from crewtrace.errors import CrewtraceError
from crewtrace.server.activity import Figures
from crewtrace.server.log import RecurringProblem
from crewtrace.server.metrics import catalogue, counted_runs, window
from crewtrace.server.metrics.counted_runs import MOST_RUNS, Amounts, Change, CountedRuns
from crewtrace.server.metrics.totals import CounterValues
from crewtrace.store import changes
from crewtrace.store.database import reading

_READ_FOR_S = 0.5  # in one scrape; the next goes on from there


class Collector:
    def __init__(self, store: str | None) -> None:
        self._store = store
        self._lock = threading.Lock()  # of the totals; never held while the store is read
        self._reader = ThreadPoolExecutor(1, "crewtrace-metrics")
        self._update: Future[None] | None = None
        self._is_readable = True
        self._problem = RecurringProblem(
            "the metrics stand still", "The metrics are current again."
        )
        self._counted = CountedRuns()
        self._totals = CounterValues()
        self._waiting: dict[str, Change] = {}
        now = time.time_ns()
        self._cursor = changes.Cursor(now, now)
        with suppress(CrewtraceError):
            self._note_earlier_runs()

    def update(self, wait_s: float | None) -> None:
        """Read what is new, and wait at most `wait_s`: a busy store must not fail the scrape."""
        with self._lock:
            if self._update is None or self._update.done():
                self._update = self._reader.submit(self._try_to_catch_up)
        wait([self._update], wait_s)

    def families(self, figures: Figures, *, is_scraper: bool) -> list[Metric]:
        readable = "0 while the counters cannot be updated."
        with self._lock:
            _record(figures, self._totals)
            return [
                *self._totals.families(is_scraper=is_scraper),
                _gauge("store_readable", readable, self._is_readable),
                *_gauges(figures),
                *(window.gauges(figures.window) if figures.window else ()),
            ]

    def scraped(self) -> None:
        with self._lock:
            self._totals.scraped()

    def _try_to_catch_up(self) -> None:
        try:
            self._catch_up()
        except Exception as error:
            self._is_readable = False
            self._problem.began(error)
        else:
            self._is_readable = True
            self._problem.ended()

    def _note_earlier_runs(self) -> None:
        """Mark the newest runs as counted, so that a late span does not count its run again."""
        with reading(self._store) as db:
            after = changes.last_batch(db)
            while (upto := changes.next_batch(db, after)) != after:
                for change in counted_runs.changed_runs(db, after, upto):
                    if change.has_ended:
                        self._counted.increase(change.run_id, change.amounts)
                for run_id, amounts in counted_runs.new_verdicts(db, after, upto).items():
                    self._counted.increase(run_id, amounts)
                after = upto
        self._cursor = after

    def _catch_up(self) -> None:
        deadline = time.monotonic() + _READ_FOR_S
        while self._read_batch():
            if time.monotonic() > deadline:
                return  # a waiting run's further spans may be among those still unread
        now = time.time_ns()
        for change in [each for each in self._waiting.values() if each.due_ns <= now]:
            self._settle(change)

    def _read_batch(self) -> bool:
        """Count the next batch, and say whether there is more to read."""
        with reading(self._store) as db:
            after, upto = self._cursor, changes.next_batch(db, self._cursor)
            if upto == after:
                return False
            runs = counted_runs.changed_runs(db, after, upto)
            verdicts = counted_runs.new_verdicts(db, after, upto)
            has_more = changes.next_batch(db, upto) != upto
        self._cursor = upto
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
            for series, amount in self._counted.increase(run_id, amounts).items():
                self._totals.add(*series, amount)


def _record(figures: Figures, totals: CounterValues) -> None:
    totals.set(catalogue.ACCEPTED, (), figures.spans_accepted)
    totals.set(catalogue.RELOAD_FAILURES, (), figures.rule_reload_failures)
    for rule in figures.rules:  # so that its very first failure is a rise from 0
        totals.add(catalogue.VERDICTS, rule, "fail", 0)
    for family, by_reason in (
        (catalogue.REJECTED, figures.spans_rejected),
        (catalogue.REFUSED, figures.requests_refused),
        (catalogue.NOT_FORWARDED, figures.forward_drops),
    ):
        for reason, number in by_reason.items():
            totals.set(family, (reason,), number)


def _gauges(figures: Figures) -> list[GaugeMetricFamily]:
    return [
        _gauge("spool_lag_seconds", "Age of the oldest span not yet stored.", figures.spool_lag_s),
        _gauge("spool_bytes", "Size of the spans not yet stored.", figures.spool_bytes),
        _gauge(
            "forward_backlog_bytes",
            "Size of the spans not yet forwarded.",
            figures.forward_backlog_bytes,
        ),
    ]


def _gauge(name: str, help_text: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"crewtrace_sidecar_{name}", help_text, value=value)

"""Repeats work in background threads, whatever fails: folding and pruning are two such tasks."""

from __future__ import annotations

import math
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import timedelta

from crewtrace.server.log import RecurringProblem, say
from crewtrace.store import spool
from crewtrace.store.database import backend, fold_if_free
from crewtrace.store.location import Location, locate
from crewtrace.store.retention import Retention
from crewtrace.text import megabytes, seconds

POLL_S = 0.2
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 10.0
_FOLD_EVERY_S = 1.0  # each fold has a fixed cost, so a steady stream is gathered for this long
_RUSH_BYTES_PER_POLL, _MOST_RUSH_POLLS = 1 << 20, 15  # and a rush for up to 3 s more
# Each prune rewrites the database, so it is not done for every trace that falls due.
_PRUNED_FILL = 0.8
_LONGEST_PRUNE_GAP_S = 3600.0
_RETENTION_POLL_S = 1.0


class BackgroundTask(ABC):
    def __init__(self, problem: RecurringProblem) -> None:
        self.problem = problem
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)

    @abstractmethod
    def step(self) -> float:
        """Do what is due, and give the seconds to rest."""

    def finish(self) -> None:  # noqa: B027
        """Take the last step, once nothing more can arrive."""

    def introduction(self) -> list[str]:
        """Give the lines to print at the start."""
        return []

    def retry_after(self, error: Exception, backoff_s: float) -> float:
        return backoff_s

    def start(self) -> None:
        self._thread.start()

    def stop(self, deadline: float) -> bool:
        """Stop the task, and return False if it is still at work at the deadline."""
        self._stopping.set()
        self._thread.join(max(0.0, deadline - time.monotonic()))
        return not self._thread.is_alive()

    def _repeat(self) -> None:
        rest_s, backoff_s = 0.0, _FIRST_RETRY_S
        while not self._stopping.wait(rest_s):
            try:
                rest_s, backoff_s = self.step(), _FIRST_RETRY_S
            except Exception as error:
                self.problem.began(error)
                rest_s = self.retry_after(error, backoff_s)
                backoff_s = min(2 * backoff_s, _LONGEST_RETRY_S)
            else:
                self.problem.ended()
        with suppress(Exception):  # the next start takes it up
            self.finish()


class FoldTask(BackgroundTask):
    """Folds the spool. It holds the database only while it writes, so other commands work too."""

    def __init__(self, location: Location) -> None:
        super().__init__(
            RecurringProblem("spans wait in the spool", "Spans are being stored again.")
        )
        self._location = location
        self._bytes_seen, self._polls_left = 0, _MOST_RUSH_POLLS

    def step(self) -> float:
        started = time.monotonic()
        if self._is_gathering():
            return POLL_S
        if spool.needs_fold(self._location) and self._fold():
            self._bytes_seen, self._polls_left = 0, _MOST_RUSH_POLLS
            return max(POLL_S, _FOLD_EVERY_S - (time.monotonic() - started))
        return POLL_S

    def _is_gathering(self) -> bool:
        before, self._bytes_seen = self._bytes_seen, spool.pending_bytes(self._location)
        if self._polls_left and self._bytes_seen - before >= _RUSH_BYTES_PER_POLL:
            self._polls_left -= 1
            return True
        return False

    def _fold(self) -> bool:
        self._polls_left = 0  # after a failure, a step that only waited would pass for a recovery
        return fold_if_free(self._location)

    def finish(self) -> None:
        fold_if_free(self._location)


class RetentionTask(BackgroundTask):
    def __init__(self, store: str | None, retention: Retention) -> None:
        super().__init__(
            RecurringProblem("old traces are not being removed", "Pruning works again.")
        )
        self._backend = backend(locate(store))
        self._backend.check_retention(retention)
        self._database = locate(store).database
        self._retention = retention
        self._next = 0.0

    def introduction(self) -> list[str]:
        age, size = self._retention.older_than, self._retention.max_bytes
        limits = [f"at most {megabytes(size)}"] if size else []
        if age:
            limits.append(f"{age / timedelta(days=1):g}d" if age.days else seconds(age.seconds))
        return [f"Keeping    {', '.join(limits)}"]

    def step(self) -> float:
        age, size = self._retention.older_than, self._retention.max_bytes
        if time.monotonic() >= self._next or (size and self._database.stat().st_size > size):
            pruned = self._backend.prune(self._retention, fill=_PRUNED_FILL)
            gap_s = min(age.total_seconds() / 10, _LONGEST_PRUNE_GAP_S) if age else math.inf
            self._next = time.monotonic() + gap_s
            if pruned.traces:
                say(pruned.describe())
        return _RETENTION_POLL_S

    def retry_after(self, error: Exception, backoff_s: float) -> float:
        return 30 * backoff_s  # a rewrite that fails has still held the store

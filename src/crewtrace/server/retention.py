"""Retention, applied while the sidecar runs."""

from __future__ import annotations

import math
import time
from datetime import timedelta

from crewtrace.server.background import Chore
from crewtrace.server.log import RecurringProblem, say
from crewtrace.store.database import backend
from crewtrace.store.location import locate
from crewtrace.store.retention import Retention
from crewtrace.text import megabytes, seconds

# Each prune rewrites the database, so it is not done for every trace that falls due.
_FILL = 0.8
_LONGEST_GAP_S = 3600.0
_LOOK_EVERY_S = 1.0


class Retaining(Chore):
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
            pruned = self._backend.prune(self._retention, fill=_FILL)
            gap_s = min(age.total_seconds() / 10, _LONGEST_GAP_S) if age else math.inf
            self._next = time.monotonic() + gap_s
            if pruned.traces:
                say(pruned.describe())
        return _LOOK_EVERY_S

    def retry_after(self, error: Exception, backoff_s: float) -> float:
        return 30 * backoff_s  # a rewrite that fails has still held the store

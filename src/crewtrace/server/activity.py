"""Counts what the sidecar has accepted, refused and dropped since it started."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass

from crewtrace.model.results import RuleResult
from crewtrace.rules.rule import Rule
from crewtrace.store import spool
from crewtrace.store.location import Location
from crewtrace.store.scores import Feedback


@dataclass(frozen=True)
class WindowFigures:
    """What the last look at the moving window found."""

    runs: int
    results: tuple[RuleResult, ...]
    feedback: tuple[Feedback, ...]


@dataclass(frozen=True)
class Figures:
    """The sidecar's counts at one moment. Reasons are a few fixed words, fit to be labels."""

    spans_accepted: int
    spans_rejected: dict[str, int]  # by reason, within requests that were accepted
    requests_refused: dict[str, int]  # by reason
    spool_lag_s: float  # the age of the oldest span that waits for a fold
    spool_bytes: int
    forward_backlog_bytes: int
    forward_drops: dict[str, int]  # spans, by reason
    rule_reload_failures: int
    rules: tuple[tuple[str, str], ...]  # the name and severity of each that gives verdicts
    window: WindowFigures | None = None


class Activity:
    """The sidecar's running counts, safe to share among threads."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._lock = threading.Lock()
        self._accepted = 0
        self._rejected: Counter[str] = Counter()
        self._refused: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._reload_failures = 0
        self.window: WindowFigures | None = None
        self.forward_queue: Location | None = None
        self.rules: tuple[tuple[str, str], ...] = ()
        self.rules_in_force: list[Rule] = []
        self.rejected_edit: str | None = None  # why the rule files, as they are now, are not those

    def accepted(self, spans: int) -> None:
        with self._lock:
            self._accepted += spans

    def rejected(self, reason: str, spans: int) -> None:
        with self._lock:
            self._rejected[reason] += spans

    def refused(self, reason: str) -> None:
        with self._lock:
            self._refused[reason] += 1

    def not_forwarded(self, reason: str, spans: int) -> None:
        with self._lock:
            self._dropped[reason] += spans

    def reload_failed(self) -> None:
        with self._lock:
            self._reload_failures += 1

    def figures(self) -> Figures:
        lag_s, size = spool.lag_s(self._location), spool.pending_bytes(self._location)
        backlog = spool.pending_bytes(self.forward_queue) if self.forward_queue else 0
        with self._lock:
            return Figures(
                spans_accepted=self._accepted,
                spans_rejected=dict(self._rejected),
                requests_refused=dict(self._refused),
                spool_lag_s=lag_s,
                spool_bytes=size,
                forward_backlog_bytes=backlog,
                forward_drops=dict(self._dropped),
                rule_reload_failures=self._reload_failures,
                rules=self.rules,
                window=self.window,
            )

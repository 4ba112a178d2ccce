"""What each recent run has added to the counters, so that reading it again adds only the news."""

from __future__ import annotations

from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from crewtrace.server.metrics.catalogue import VERDICTS, Family
from crewtrace.server.metrics.totals import SUM, Cell, Labels

MOST_RUNS = 20_000


class CountedRun(NamedTuple):
    family: Family
    labels: Labels
    cell: Cell

    @property
    def quantity(self) -> Hashable:
        """Late spans can move an amount among entries of one quantity: to its agent, say."""
        if self.family is VERDICTS:
            return self
        return self.family, self.cell if self.cell in (SUM, "input", "output") else None


_shared = lru_cache(maxsize=10_000)(CountedRun)  # runs hold much the same entries


class Amounts(dict[CountedRun, float]):
    def add(self, family: Family, labels: Labels, amount: float | None, cell: Cell = "") -> None:
        if amount is not None:
            entry = _shared(family, labels, cell)
            self[entry] = self.get(entry, 0) + amount

    def observe(self, family: Family, labels: Labels, nanoseconds: int) -> None:
        seconds = max(0, nanoseconds) / 1e9
        self.add(family, labels, 1, bisect_left(family.buckets, seconds))
        self.add(family, labels, seconds, SUM)


class CountedRuns:
    def __init__(self) -> None:
        self._runs: OrderedDict[str, Amounts] = OrderedDict()

    def news(self, run_id: str, amounts: Amounts) -> Amounts:
        """What to add. Each of the run's quantities then totals the most that it has ever been."""
        counted = self._runs.pop(run_id, Amounts())
        room: dict[Hashable, float] = defaultdict(float)
        for sign, entries in ((1, amounts), (-1, counted)):
            for entry, amount in entries.items():
                room[entry.quantity] += sign * amount
        news = Amounts()
        for entry, amount in amounts.items():
            news[entry] = max(0, min(amount - counted.get(entry, 0), room[entry.quantity]))
            room[entry.quantity] -= news[entry]
            counted[entry] = counted.get(entry, 0) + news[entry]
        self._runs[run_id] = counted
        if len(self._runs) > MOST_RUNS:
            self._runs.popitem(last=False)
        return news

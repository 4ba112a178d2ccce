"""Lays out figures over time, for templates/series.html. Lengths are percentages."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from crewtrace.report.run_list import utc_time

_SECOND, _MINUTE, _HOUR, _DAY = 10**9, 60 * 10**9, 3600 * 10**9, 86400 * 10**9
_ROUND_PERIODS = [
    *(unit * times for unit in (_SECOND, _MINUTE) for times in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * times for times in (1, 2, 3, 4, 6, 12)),
    *(_DAY * 2**power for power in range(13)),
]
_MOST_PERIODS = 48


class Timeline(NamedTuple):
    """Equal periods that begin at round times."""

    start_ns: int
    period_ns: int
    periods: int

    @classmethod
    def covering(cls, first_ns: int, last_ns: int) -> Timeline:
        period = next(p for p in _ROUND_PERIODS if last_ns // p - first_ns // p < _MOST_PERIODS)
        return cls(first_ns // period * period, period, last_ns // period - first_ns // period + 1)

    def start_of(self, number: int) -> int:
        return self.start_ns + number * self.period_ns

    def place(self, moment_ns: int) -> float:
        return round(100 * (moment_ns - self.start_ns) / (self.period_ns * self.periods), 2)

    def label(self, number: int) -> str:
        moment = datetime.fromtimestamp(self.start_of(number) // _SECOND, timezone.utc)
        if self.period_ns >= _DAY:
            return f"{moment:%Y-%m-%d}"
        if self.period_ns < _MINUTE:
            return f"{moment:%H:%M:%S}"
        return f"{moment:%b} {moment.day} {moment:%H:%M}"


class Series(NamedTuple):
    title: str
    colour: str
    values: Sequence[float | None]  # one for each period
    is_line: bool = False

    @property
    def points(self) -> list[tuple[int, float]]:
        return [(number, value) for number, value in enumerate(self.values) if value is not None]


class Chart(NamedTuple):
    series: Sequence[Series]
    show: Callable[[float], str]
    low: float
    high: float

    @classmethod
    def of(cls, show: Callable[[float], str], *series: Series) -> Chart:
        known = [0.0, *(value for each in series for value in each.values if value is not None)]
        return cls(series, show, -_round_up(-min(known)), _round_up(max(known)) or 1)

    @property
    def has_values(self) -> bool:
        return any(value is not None for each in self.series for value in each.values)

    def y(self, value: float) -> float:
        return round(100 * (self.high - value) / (self.high - self.low), 2)

    def tick(self, value: float) -> str:
        """Write a round value without the zeros that end its decimals."""
        return re.sub(r"(\.\d*[1-9])0+\b|\.0+(?!\d)", r"\1", self.show(value)) if value else "0"

    def said(self, number: int) -> str:
        values = ((each.title, each.values[number]) for each in self.series)
        known = [f"{self.show(value)} {title}" for title, value in values if value is not None]
        return ", ".join(known) or "nothing"


def brief(value: float) -> str:
    """Write a large number in a few characters: 950, 9,500, 95k, 9.5M."""
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M")):
        if abs(value) >= 0.9995 * size:
            return f"{value / size:.3g}{letter}"
    return f"{value / 1e3:.3g}k" if abs(value) >= 1e4 else f"{round(value, 2):,g}"


def when(moment_ns: int) -> str:
    """Write a moment in UTC, with its year only if that is not this one."""
    moment = datetime.fromtimestamp(moment_ns // _SECOND, timezone.utc)
    if moment.year != datetime.now(timezone.utc).year:
        return utc_time(moment_ns).rsplit(":", 1)[0]
    return f"{moment:%b} {moment.day} {moment:%H:%M:%S}"


def _round_up(value: float) -> float:
    if value <= 0:
        return 0.0
    unit = 10.0 ** math.floor(math.log10(value))
    return next((unit * times for times in (1, 2, 4, 6, 8) if unit * times >= value), unit * 10)

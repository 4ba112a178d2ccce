"""Works out what a suite can detect, and how many more runs it would need."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from crewtrace.compare.noise import Noise, Spread
from crewtrace.rules.quantity import Band

MOST_RUNS = 1000  # a case: more than `--repeat` allows is no advice
_NARROWEST = math.log(1.05)  # stands for a band that allows no change at all
_AFFORDABLE = 3  # times the runs so far, before the baseline is asked for more too
_POWER = 0.8
_STEPS = (*range(1, 20), *range(20, 100, 5), *range(100, MOST_RUNS, 50))


class MoreRuns(NamedTuple):
    """Runs to add to each case."""

    candidate: int
    baseline: int


def edges(band: Band) -> int:
    return max((band.low > 0) + (band.high < math.inf), 1)


def margin(band: Band) -> float:
    """Give the logarithm of the smallest change that leaves the band."""
    own = (abs(math.log(edge)) for edge in (band.low, band.high) if 0 < edge < math.inf)
    return max(min(own, default=math.inf), _NARROWEST)


def worth_catching(edge: float, *, is_rise: bool) -> float:
    """Give the ratio that must not be missed: the edge's change twice over, as 1.44 for 1.2."""
    step = max(abs(math.log(edge)), _NARROWEST)
    return edge * math.exp(step if is_rise else -step)


def to_confirm(noise: Noise, distance: float, chance: float) -> MoreRuns:
    """Count the runs after which a measured change of this size would be beyond noise."""
    return _until(noise, lambda spread: spread.reach(chance) <= distance)


def to_detect(noise: Noise, distance: float, chance: float) -> MoreRuns:
    """Count the runs after which a true change of this size would usually be confirmed."""
    return _until(noise, lambda spread: smallest_change(spread, chance) <= distance)


def _until(noise: Noise, is_small: Callable[[Spread], bool]) -> MoreRuns:
    runs = min(case.runs for case in noise.cases)
    baseline_runs = min(case.baseline_runs for case in noise.cases)

    def is_enough(old: int, new: int) -> bool:
        added = new - runs + max(old - baseline_runs, 0)
        freedom = noise.freedom + added * len(noise.cases) / 2  # half, as cases' noise is unequal
        return is_small(Spread(noise.spread(old, new).error, freedom))

    sizes = [runs + more for more in _STEPS]
    for size in sizes:
        if size <= _AFFORDABLE * max(runs, 4) and is_enough(0, size):
            return MoreRuns(size - runs, 0)
    size = next((size for size in sizes if is_enough(size, size)), runs + MOST_RUNS)
    return MoreRuns(size - runs, int(max(size - baseline_runs, 0)))


def smallest_change(spread: Spread, chance: float) -> float:
    """Give the logarithm of the change that is confirmed in four builds of five."""
    return spread.reach(chance) + spread.reach(1 - _POWER)

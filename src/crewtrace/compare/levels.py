"""Shares one chance of a false failure among all the rules that compare with a baseline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from crewtrace.evaluation.repeats import Look
from crewtrace.rules.rule import AS_BASELINE, Rule

# An unchanged build may fail 2% of the time. Bands are given less than their part of that,
# because heavy tails make a t-test fail more often than its level says.
_BANDS_ALONE, _RATES_ALONE = 0.012, 0.016
_BANDS_BESIDE_RATES, _RATES_BESIDE_BANDS = 0.005, 0.011
_MANY_LOOKS = 10


@dataclass(frozen=True)
class Level:
    """The chance of a false failure that one test may take."""

    chance: float
    look: Look | None = None
    is_window: bool = False  # so the test is made thousands of times, some on very few runs

    @property
    def now(self) -> float:
        return self.chance * (self.look.share if self.look else 1)

    @property
    def is_last_of_many(self) -> bool:
        return self.look is not None and self.look.is_last and self.look.number >= _MANY_LOOKS

    @property
    def can_wait(self) -> bool:
        """Whether more runs will be made if they are asked for."""
        return self.look is not None and not self.look.is_last


def of_family(rules: Sequence[Rule], look: Look | None) -> tuple[Level, Level]:
    """Give the level of each band, and that of all `as often as baseline` rules together."""
    bands = sum(assertion.needs_baseline for rule in rules for assertion in rule.assertions)
    return of(bands, any(map(compares_rates, rules)), look)


def of(bands: int, has_rates: bool, look: Look | None) -> tuple[Level, Level]:
    if bands and has_rates:
        return Level(_BANDS_BESIDE_RATES / bands, look), Level(_RATES_BESIDE_BANDS, look)
    return Level(_BANDS_ALONE / max(bands, 1), look), Level(_RATES_ALONE, look)


def compares_rates(rule: Rule) -> bool:
    return rule.settings.holds == AS_BASELINE and rule.decides_single_runs

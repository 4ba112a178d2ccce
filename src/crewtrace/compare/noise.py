"""Estimates how far a figure moves by chance.

Noise in tokens and time multiplies, so everything here is on logarithms. Each run's logarithm is
taken before any mean: the other order would favour the side that has more runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

ROUNDING = 1e-9
INTERVAL_TAIL = 0.025  # on each side of a 95% interval
_MOST_BORROWED_FREEDOM = 40

Sample = Sequence[float]


@dataclass(frozen=True)
class Scale:
    """Logarithms, of values that are first shifted if a figure can be zero."""

    shift: float

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> Scale:
        values = [value for sample in samples for value in sample]
        return cls(0.0 if all(values) else min(filter(None, values), default=1) / 2)

    def logs(self, sample: Sample) -> list[float]:
        return [math.log(value + self.shift) for value in sample]

    def distance(self, sample: Sample, ratio: float) -> float:
        """Give the change that multiplying these runs by `ratio` would show as."""
        return fmean(self.logs([value * ratio for value in sample])) - fmean(self.logs(sample))


@dataclass(frozen=True)
class CaseChange:
    """How far one case moved, and how much its runs differ among themselves."""

    change: float
    squares: float
    freedom: int
    baseline_runs: float  # infinite for twins, where the baseline's noise cancels
    runs: int

    @classmethod
    def of_runs(cls, before: Sample, after: Sample) -> CaseChange:
        freedom = len(before) + len(after) - 2
        both = squares(before) + squares(after)
        return cls(fmean(after) - fmean(before), both, freedom, len(before), len(after))

    @classmethod
    def of_twins(cls, before: Sample, after: Sample) -> CaseChange:
        changes = [new - old for old, new in zip(before, after, strict=True)]
        return cls(fmean(changes), squares(changes), len(changes) - 1, math.inf, len(changes))

    def share(self, baseline_runs: int = 0, runs: int = 0) -> float:
        """Give the change's variance over one run's, with at least this many runs on each side."""
        return 1 / max(self.baseline_runs, baseline_runs) + 1 / max(self.runs, runs)


@dataclass(frozen=True)
class Spread:
    """A standard error, and the degrees of freedom behind it."""

    error: float
    freedom: float

    def tail(self, distance: float) -> float:
        """Give the chance that noise alone goes this far in one direction."""
        if self.error < ROUNDING:
            return 0.0 if distance > ROUNDING else 0.5
        from scipy.special import stdtr

        return float(stdtr(self.freedom, -distance / self.error))

    def reach(self, chance: float) -> float:
        """Give the distance that noise passes, in one direction, with this chance."""
        if self.error < ROUNDING:
            return 0.0
        from scipy.special import stdtrit

        return -float(stdtrit(self.freedom, chance)) * self.error

    def margin(self) -> float:
        """Give half the width of a 95% interval."""
        return self.reach(INTERVAL_TAIL)

    def odds(self, seen: float, supposed: float) -> float:
        """Give how much likelier `seen` is after a true change of `supposed` than after none."""
        if self.error < ROUNDING:
            return 0.0
        near, far = (self.freedom + (each / self.error) ** 2 for each in (seen, seen - supposed))
        return math.exp(min((self.freedom + 1) / 2 * math.log(near / far), 100))


@dataclass(frozen=True)
class Noise:
    """The variance of one run in each case."""

    cases: Sequence[CaseChange]
    variances: Sequence[float]
    freedom: float

    def spread(self, baseline_runs: int = 0, runs: int = 0, weights: Sample = ()) -> Spread:
        """Give the spread of the mean change, with at least this many runs on each side."""
        weights = weights or [1 / len(self.cases)] * len(self.cases)
        parts = zip(weights, self.variances, self.cases, strict=True)
        total = math.fsum(w * w * own * case.share(baseline_runs, runs) for w, own, case in parts)
        return Spread(math.sqrt(total), self.freedom)


def within_cases(cases: Sequence[CaseChange]) -> Noise | None:
    """Estimate noise from repeats, each case from its own. Give None if there are too few."""
    repeats = sum(case.freedom for case in cases)
    if repeats < max(len(cases) - 1, 1):
        return None
    pooled = math.fsum(case.squares for case in cases) / repeats
    variances = [case.squares / case.freedom if case.freedom else pooled for case in cases]
    parts = [(own * case.share(), case.freedom) for own, case in zip(variances, cases, strict=True)]
    borrowed = math.fsum(part for part, freedom in parts if not freedom), repeats
    return Noise(cases, variances, _satterthwaite([borrowed, *(p for p in parts if p[1])]))


def between_cases(cases: Sequence[CaseChange]) -> Noise | None:
    """Estimate noise from how unlike the cases' changes are, as a paired t-test does."""
    if len(cases) < 2:
        return None
    one_run = variance(case.change for case in cases) / fmean(case.share() for case in cases)
    return Noise(cases, [one_run] * len(cases), len(cases) - 1)


def between_groups(before: Sample, after: Sample) -> Spread:
    """Give Welch's spread for two groups of at least two runs each."""
    parts = [(squares(g) / (len(g) - 1) / len(g), len(g) - 1) for g in (before, after)]
    return Spread(math.sqrt(sum(part for part, _ in parts)), _satterthwaite(parts))


def of_each_case(cases: Sequence[CaseChange]) -> list[Spread | None]:
    """Give the spread of each case's own change, or None where nothing shows it.

    A few runs that happen to agree do not make a case calm, so it is taken to be at least as
    noisy as the suite. It leans on the others only as far as the cases' noise is alike.
    """
    repeats, n = sum(case.freedom for case in cases), len(cases)
    if repeats >= max(n - 2, 1):
        pooled = math.fsum(case.squares for case in cases) / repeats
        lent = _lent_freedom([case for case in cases if case.freedom], pooled)
        moderated = [(case.squares + lent * pooled) / (case.freedom + lent) for case in cases]
        return [
            Spread(math.sqrt(max(pooled, own) * case.share()), min(case.freedom + lent, repeats))
            for own, case in zip(moderated, cases, strict=True)
        ]
    if n < 3:
        return [None] * n
    changes = [case.change for case in cases]
    centre, total = fmean(changes), squares(changes)
    others = (max(total - (own - centre) ** 2 * n / (n - 1), 0) for own in changes)
    return [Spread(math.sqrt(each / (n - 2)), n - 2) for each in others]


def squares(sample: Sample) -> float:
    mean = fmean(sample)
    return math.fsum((value - mean) ** 2 for value in sample)


def _satterthwaite(parts: Sequence[tuple[float, int]]) -> float:
    """Give the freedom of a sum of variances, each with its own, in Welch's form of 1947."""
    weight = math.fsum(part**2 / (freedom + 2) for part, freedom in parts)
    most = sum(freedom for part, freedom in parts if part)
    return min(math.fsum(part for part, _ in parts) ** 2 / weight - 2, most) if weight else 1


def _lent_freedom(cases: Sequence[CaseChange], pooled: float) -> float:
    """Estimate the prior freedom of Smyth's moderated t, from how the cases' variances scatter."""
    if len(cases) < 3 or pooled < ROUNDING**2:
        return 1
    from scipy.special import polygamma

    logs = [math.log(max(case.squares / case.freedom, pooled / 100)) for case in cases]
    by_chance = float(polygamma(1, [case.freedom / 2 for case in cases]).mean())
    beyond = variance(logs) - by_chance
    return min(1 + 2 / beyond, _MOST_BORROWED_FREEDOM) if beyond > 0 else _MOST_BORROWED_FREEDOM

"""Tests whether a figure has left its band around the baseline, given how noisy crews are.

Noise in tokens and time is multiplicative, so the tests here are on logarithms.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from crewtrace.rules.quantity import Band

ALPHA = 0.05
_ROUNDING = 1e-9
_SMALL_COUNT = 100

Sample = Sequence[float]


@dataclass(frozen=True)
class Totals:
    baseline: float
    candidate: float
    is_inside: bool
    is_confirmed: bool = False  # outside the band, and not by chance
    p_value: float | None = None
    outliers: tuple[str, ...] = ()


def ratio(baseline: float, candidate: float) -> float:
    return candidate / baseline if baseline else math.inf if candidate else 1.0


def is_inside(baseline: float, candidate: float, band: Band) -> bool:
    return band.low - _ROUNDING <= ratio(baseline, candidate) <= band.high + _ROUNDING


def compare_paired(pairs: Mapping[str, tuple[Sample, Sample]], band: Band) -> Totals:
    """Compare totals case by case. `pairs` gives each case's baseline runs and candidate runs."""
    if len(pairs) == 1:
        return compare_groups(*next(iter(pairs.values())), band)
    means = {case: (fmean(before), fmean(after)) for case, (before, after) in pairs.items()}
    baseline, candidate = (fmean(side) for side in zip(*means.values(), strict=True))
    if all(is_inside(*pair, band) for pair in means.values()):
        return Totals(baseline, candidate, is_inside=True)

    shift = _shift([sample for pair in pairs.values() for sample in pair])
    changes = {case: math.log((a + shift) / (b + shift)) for case, (b, a) in means.items()}
    level = ALPHA / len(pairs) / ((band.low > 0) + (band.high < math.inf))  # Bonferroni's
    outliers = _outliers(pairs, means, changes, band, shift, level)
    if outliers and _are_small_counts(pairs):
        outliers = _beyond_counting_noise(outliers, pairs, band, level)
    if is_inside(baseline, candidate, band):
        return Totals(baseline, candidate, is_inside=True, outliers=outliers)
    change, n = fmean(changes.values()), len(changes)
    error = math.sqrt(_squares(list(changes.values())) / (n - 1) / n)
    p_value = 2 * _tail(abs(change), error, n - 1)
    is_confirmed = p_value < ALPHA and (change > 0) == (candidate > baseline)
    return Totals(baseline, candidate, False, is_confirmed, p_value, outliers)


def compare_groups(before: Sample, after: Sample, band: Band) -> Totals:
    """Compare two groups of runs with nothing to pair them by."""
    baseline, candidate = fmean(before), fmean(after)
    if is_inside(baseline, candidate, band):
        return Totals(baseline, candidate, is_inside=True)
    if len(before) == len(after) == 1:  # nothing to estimate noise from
        return Totals(baseline, candidate, is_inside=False, is_confirmed=True)
    shift = _shift([before, after])
    groups = [_logs(before, shift), _logs(after, shift)]
    change = fmean(groups[1]) - fmean(groups[0])
    p_value = 2 * _tail(abs(change), *_error_of_difference(groups))
    is_confirmed = p_value < ALPHA and (change > 0) == (candidate > baseline)
    return Totals(baseline, candidate, False, is_confirmed, p_value)


def _outliers(
    pairs: Mapping[str, tuple[Sample, Sample]],
    means: Mapping[str, tuple[float, float]],
    changes: Mapping[str, float],
    band: Band,
    shift: float,
    level: float,
) -> tuple[str, ...]:
    """Find the cases that are further outside the band than noise explains."""
    samples = [_logs(sample, shift) for pair in pairs.values() for sample in pair]
    repeats = sum(len(sample) - 1 for sample in samples)
    pooled = sum(map(_squares, samples)) / repeats if repeats else 0
    n, centre, spread = len(changes), fmean(changes.values()), _squares(list(changes.values()))
    found = []
    for case, (baseline, candidate) in means.items():
        if is_inside(baseline, candidate, band):
            continue
        edge = band.high if candidate > baseline else band.low
        excess = abs(math.log((candidate + shift) / (baseline * edge + shift)))
        if repeats < n - 2:  # with few repeats, the other cases' changes show the noise better
            others = max(spread - (changes[case] - centre) ** 2 * n / (n - 1), 0)
            variance, freedom = others / (n - 2), n - 2
        else:
            variance, freedom = pooled * sum(1 / len(sample) for sample in pairs[case]), repeats
        if freedom and _tail(excess, math.sqrt(variance), freedom) < level:
            found.append(case)
    return tuple(found)


def _are_small_counts(pairs: Mapping[str, tuple[Sample, Sample]]) -> bool:
    values = [value for pair in pairs.values() for sample in pair for value in sample]
    return fmean(values) < _SMALL_COUNT and all(value == int(value) for value in values)


def _beyond_counting_noise(
    suspects: Sequence[str], pairs: Mapping[str, tuple[Sample, Sample]], band: Band, level: float
) -> tuple[str, ...]:
    """Keep the suspects that also stand out as Poisson counts, scaled by this crew's variance.

    On logarithms, 0 calls becoming 3 is enormous, though a crew may do so all the time.
    """
    samples = [sample for pair in pairs.values() for sample in pair if any(sample)]
    repeats = sum(len(sample) - 1 for sample in samples)
    within = math.fsum(_squares(sample) / fmean(sample) for sample in samples)
    moves = {case: _residual(*pair, 1) ** 2 for case, pair in pairs.items() if any(map(any, pair))}
    between = math.fsum(moves.values())
    found = []
    for case in suspects:
        before, after = pairs[case]
        squares, freedom = within, repeats
        if repeats < len(moves) - 1:
            squares, freedom = max(between - moves[case], 0), len(moves) - 1
        edge = band.high if fmean(after) > fmean(before) else band.low
        error = math.sqrt(squares / freedom) if freedom else 0
        if _tail(abs(_residual(before, after, edge)), error, freedom) < level:
            found.append(case)
    return tuple(found)


def _residual(before: Sample, after: Sample, expected_ratio: float) -> float:
    """Compute Pearson's residual for the candidate's share of the two sides' total."""
    share = len(after) * expected_ratio / (len(after) * expected_ratio + len(before))
    total = sum(before) + sum(after)
    return (sum(after) - total * share) / math.sqrt(total * share * (1 - share))


def _error_of_difference(groups: Sequence[Sample]) -> tuple[float, float]:
    """Return the standard error and degrees of freedom: Welch's, or pooled for a single run."""
    sizes = [len(group) for group in groups]
    if min(sizes) == 1:
        freedom = sum(sizes) - 2
        pooled = sum(map(_squares, groups)) / freedom
        return math.sqrt(pooled * sum(1 / size for size in sizes)), freedom
    shares = [_squares(group) / (len(group) - 1) / len(group) for group in groups]
    weight = sum(share**2 / (size - 1) for share, size in zip(shares, sizes, strict=True))
    return math.sqrt(sum(shares)), sum(shares) ** 2 / weight if weight else 1


def _tail(distance: float, error: float, freedom: float) -> float:
    """Return the chance that noise alone goes this far in one direction."""
    if error < _ROUNDING:
        return 0.0 if distance > _ROUNDING else 0.5
    from scipy.special import stdtr

    return float(stdtr(freedom, -distance / error))


def _shift(samples: Sequence[Sample]) -> float:
    """Return what to add before taking logarithms, when a figure can be zero."""
    values = [value for sample in samples for value in sample]
    return 0.0 if all(values) else min(filter(None, values), default=1) / 2


def _logs(sample: Sample, shift: float) -> list[float]:
    return [math.log(value + shift) for value in sample]


def _squares(sample: Sample) -> float:
    mean = fmean(sample)
    return math.fsum((value - mean) ** 2 for value in sample)

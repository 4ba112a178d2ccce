"""Tests whether a figure has left its band around the baseline, given how noisy the crew is."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from crewtrace.compare import noise, power
from crewtrace.compare.levels import Level
from crewtrace.compare.noise import ROUNDING, CaseChange, Noise, Sample, Scale, Spread
from crewtrace.compare.power import MoreRuns
from crewtrace.evaluation.repeats import STEADY_RUNS
from crewtrace.model.overview import NO_CASE
from crewtrace.rules.quantity import Band

_CASES_SHARE = 0.25  # of a band's level, for single cases. The total has the rest
_WALDS_ODDS = 0.05  # of twice the band's change against none, at which no more runs are needed
_WORTH_ANOTHER_RUN = 0.02  # a single case's p-value
_UNEXPLAINED = 1.3  # times the noise that repeats show, past which cases differ for another reason
_LOOP, _STEADY_CASES = 3, 8  # one count must jump this far, beside this many that stand still

Pairs = Mapping[str, tuple[Sample, Sample]]  # each case's baseline runs and candidate runs


@dataclass(frozen=True)
class Figure:
    band: Band
    is_count: bool = False  # so runs may agree by chance, as tokens and times never do


@dataclass(frozen=True)
class Totals:
    baseline: float
    candidate: float
    is_inside: bool
    is_confirmed: bool = False  # outside the band, and not by chance
    p_value: float | None = None
    interval: tuple[float, float] | None = None  # of candidate over baseline
    outliers: tuple[str, ...] = ()
    suspects: tuple[str, ...] = ()  # as far out as outliers, on too few runs to be sure
    unsettled: tuple[str, ...] = ()  # cases whose next run could change the verdict
    more_runs: MoreRuns | None = None  # that would settle a total which is outside but unconfirmed
    is_freak: bool = False  # outside the band by chance, after all the runs that could be made
    is_lopsided: bool = False  # outside, though the runs show that the typical one is not


def ratio(baseline: float, candidate: float) -> float:
    return candidate / baseline if baseline else math.inf if candidate else 1.0


def is_inside(baseline: float, candidate: float, band: Band) -> bool:
    return band.low - ROUNDING <= ratio(baseline, candidate) <= band.high + ROUNDING


def compare_paired(
    pairs: Pairs, figure: Figure, level: Level, twinned: Collection[str] = ()
) -> Totals:
    """Compare totals case by case. A `twinned` case has a baseline run for each run, in order."""
    band = figure.band
    means = {case: (fmean(before), fmean(after)) for case, (before, after) in pairs.items()}
    baseline, candidate = (fmean(side) for side in zip(*means.values(), strict=True))
    totals = Totals(baseline, candidate, is_inside(baseline, candidate, band))
    outside = [case for case, pair in means.items() if not is_inside(*pair, band)]
    outside = outside if len(pairs) > 1 else []
    if _is_noiseless(pairs, figure, bool(twinned)):
        exact = (ratio(baseline, candidate),) * 2 if baseline else None
        is_confirmed = not totals.is_inside
        return replace(totals, is_confirmed=is_confirmed, interval=exact, outliers=tuple(outside))

    scale = Scale.of(sample for pair in pairs.values() for sample in pair)
    cases = [
        (CaseChange.of_twins if case in twinned else CaseChange.of_runs)(*map(scale.logs, pair))
        for case, pair in pairs.items()
    ]
    if (found := _noise(cases, figure)) is None:  # one case, with one run a side
        if level.can_wait and baseline != candidate:
            return replace(totals, unsettled=tuple(pairs))
        if twinned and not totals.is_inside:
            return replace(totals, more_runs=MoreRuns(STEADY_RUNS - 1, 0))
        return replace(totals, is_confirmed=not totals.is_inside)

    sizes = [before + after for before, after in means.values()]
    whole = math.fsum(sizes)
    weighted = found.spread(weights=[size / whole for size in sizes] if whole else ())
    change, spread = fmean(case.change for case in cases), found.spread()
    of_totals = _spread_of_totals(pairs, twinned, max(baseline, candidate))
    totals = _tested(
        totals, change, spread, max(weighted, of_totals, key=Spread.margin), band, level
    )
    # With every run made, a freak run or two must not block a crew whose usual run is unchanged.
    is_freak = (
        level.is_last_of_many
        and not totals.is_inside
        and abs(candidate - baseline) <= of_totals.margin() * max(baseline, candidate)
        and _is_ruled_out(pairs, scale, band, change, spread)
    )
    if is_freak and not totals.is_confirmed:
        totals = replace(totals, is_freak=True)
    elif not (totals.is_inside or totals.is_confirmed):
        distance = max(abs(change), power.margin(band))
        if spread.reach(chance := one_way(band, level)) <= distance:
            twice = MoreRuns(min(case.runs for case in cases), 0)
            totals = replace(totals, more_runs=twice, is_lopsided=True)
        else:
            totals = replace(totals, more_runs=power.to_confirm(found, distance, chance))
    totals = _with_single_cases(totals, pairs, cases, outside, scale, figure, level)
    if totals.is_confirmed or totals.outliers:
        return replace(totals, unsettled=())
    if level.can_wait and not (
        totals.is_inside and _is_ruled_out(pairs, scale, band, change, spread)
    ):
        return replace(totals, unsettled=tuple(pairs))
    return totals


def compare_groups(before: Sample, after: Sample, figure: Figure, level: Level) -> Totals:
    """Compare two groups of runs with nothing to pair them by."""
    as_one_case = compare_paired({NO_CASE: (before, after)}, figure, level)
    if min(len(before), len(after)) == 1 or len({*before}) == len({*after}) == 1:
        return as_one_case
    scale = Scale.of([before, after])
    old, new = scale.logs(before), scale.logs(after)
    spread = noise.between_groups(old, new)
    # The interval is of the plain means, which a few large runs move more than logarithms show.
    of_means = noise.between_groups(_over_its_mean(before), _over_its_mean(after))
    totals = _tested(as_one_case, fmean(new) - fmean(old), spread, of_means, figure.band, level)
    if level.is_window and not as_one_case.is_confirmed:
        # A few runs may agree by chance, and Welch's test would take them for a calm crew.
        totals = replace(totals, is_confirmed=False)
    if totals.is_confirmed:
        return replace(totals, unsettled=(), more_runs=None)
    if totals.is_inside or totals.more_runs:
        return totals
    unsettled = (NO_CASE,) if level.can_wait else ()
    return replace(totals, more_runs=MoreRuns(len(after), 0), unsettled=unsettled)


def _spread_of_totals(pairs: Pairs, twinned: Collection[str], size: float) -> Spread:
    """Give the spread of the plain total as a share of `size`, which a few large runs widen."""
    cases = [
        (CaseChange.of_twins if case in twinned else CaseChange.of_runs)(*pair)
        for case, pair in pairs.items()
    ]
    if not size or (found := noise.within_cases(cases)) is None:
        return Spread(0, 1)
    return Spread(found.spread().error / size, found.freedom)


def _over_its_mean(sample: Sample) -> list[float]:
    mean = fmean(sample) or 1
    return [value / mean for value in sample]


def _tested(
    totals: Totals, change: float, spread: Spread, weighted: Spread, band: Band, level: Level
) -> Totals:
    """Add the interval and, outside the band, the test. Large cases weigh more in the interval."""
    if totals.baseline and totals.candidate:
        width = math.exp(min(weighted.margin(), 100))
        seen = totals.candidate / totals.baseline
        totals = replace(totals, interval=(seen / width, seen * width))
    if totals.is_inside:
        return totals
    tail = spread.tail(change if totals.candidate > totals.baseline else -change)
    is_confirmed = tail <= one_way(band, level)
    return replace(totals, is_confirmed=is_confirmed, p_value=min(2 * tail, 1))


def _with_single_cases(
    totals: Totals,
    pairs: Pairs,
    cases: Sequence[CaseChange],
    outside: Collection[str],
    scale: Scale,
    figure: Figure,
    level: Level,
) -> Totals:
    """Add the cases that are further outside the band than noise explains."""
    if not outside:
        return totals
    band = figure.band
    each = _CASES_SHARE / len(pairs) / power.edges(band)  # Bonferroni's
    spreads = noise.of_each_case(cases)
    still = sum(before == after and before[0] > 0 for before, after in pairs.values())
    if not figure.is_count and 2 * still > len(pairs):  # the few that moved are no measure of noise
        spreads = [
            own if case.freedom else Spread(0, 1) for case, own in zip(cases, spreads, strict=True)
        ]
    outliers, suspects, unsettled = [], [], []
    for name, case, spread in zip(pairs, cases, spreads, strict=True):
        if name not in outside or spread is None:
            continue
        before, after = pairs[name]
        sign, edge = (1, band.high) if fmean(after) > fmean(before) else (-1, band.low)
        tail = spread.tail(sign * (case.change - scale.distance(before, edge)))
        if min(case.baseline_runs, case.runs) >= STEADY_RUNS and tail <= level.now * each:
            outliers.append(name)
        elif level.can_wait and tail <= _WORTH_ANOTHER_RUN:
            unsettled.append(name)
        elif min(case.baseline_runs, case.runs) < STEADY_RUNS and tail <= level.chance * each:
            suspects.append(name)
    return replace(
        totals, outliers=tuple(outliers), suspects=tuple(suspects), unsettled=tuple(unsettled)
    )


def _noise(cases: Sequence[CaseChange], figure: Figure) -> Noise | None:
    within = noise.within_cases(cases)
    if within and all(min(case.baseline_runs, case.runs) >= STEADY_RUNS for case in cases):
        return within
    if within and len(cases) == 1 and figure.is_count and not cases[0].squares:
        return replace(within, variances=[cases[0].change ** 2])
    # A rare loop may come in a new run and in none of the few repeats. It sets its case apart.
    between = noise.between_cases(cases)
    if within and between and between.spread().error > _UNEXPLAINED * within.spread().error:
        return replace(between, freedom=max(between.freedom, within.freedom))
    return within or between


def _is_noiseless(pairs: Pairs, figure: Figure, has_twins: bool) -> bool:
    """Tell whether the runs show, beyond chance, that the crew always does the same."""
    if any(len({*sample}) > 1 for pair in pairs.values() for sample in pair):
        return False
    moved = [(before, after) for before, after in pairs.values() if before[0] != after[0]]
    jumps = [after[0] - before[0] for before, after in moved]
    is_alone = len(moved) == 1 and not has_twins  # twins agree however noisy the crew is
    if not figure.is_count:
        is_repeated = all(len(before) + len(after) > 2 for before, after in moved)
        still = sum(before[0] == after[0] != 0 for before, after in pairs.values())
        return is_repeated or (is_alone and still >= 2)
    repeats = sum(len(before) + len(after) - 2 for before, after in moved)
    steady = sum(bool(before[0]) for before, _ in pairs.values())  # zeros say little of rare events
    is_one_way = len(moved) == len(pairs) and min(jumps) * max(jumps) > 0
    return (
        all(min(map(len, pair)) >= STEADY_RUNS for pair in moved)
        or (is_one_way and repeats >= 2 * STEADY_RUNS)
        or (is_alone and abs(jumps[0]) >= _LOOP and steady > _STEADY_CASES)
    )


def _is_ruled_out(pairs: Pairs, scale: Scale, band: Band, change: float, spread: Spread) -> bool:
    """Apply Wald's test of no change against twice the band's, in each direction it limits."""
    for edge in (band.low, band.high):
        if 0 < edge < math.inf:
            supposed = power.worth_catching(edge, is_rise=edge is band.high)
            distance = fmean(scale.distance(before, supposed) for before, _ in pairs.values())
            if distance and spread.odds(change, distance) > _WALDS_ODDS:
                return False
    return True


def one_way(band: Band, level: Level) -> float:
    """Give the total's chance of a false failure, in each direction that the band limits."""
    return level.now * (1 - _CASES_SHARE) / power.edges(band)

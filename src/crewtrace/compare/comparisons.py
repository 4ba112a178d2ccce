"""Compares a rule's figures with the baseline's, and words the result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from crewtrace.compare import bands
from crewtrace.compare.bands import Figure, Pairs, Totals
from crewtrace.compare.levels import Level
from crewtrace.compare.pairs import (
    Pairing,
    Sides,
    applied_only,
    cases_named,
    chance,
    more_runs,
    sentences,
)
from crewtrace.compare.power import MoreRuns
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation.repeats import NOT_SETTLED, STEADY_RUNS
from crewtrace.model.results import CaseFigures, Comparison, Verdict
from crewtrace.rules.assertions.base import Finding, Relative
from crewtrace.text import count

NOT_SAVED = (
    "the rule is new, or was edited since the baseline was saved. "
    "Save it again: `crewtrace baseline save`"
)
_FREAK = "that is outside the band, but only by a few odd runs: the usual run has not changed"
_REUSED_TIME = (
    "duration cannot be compared, as reused answers take no time. "
    "A run without --reuse compares it, and with `severity: warn` it does not block"
)
_LOPSIDED = "that is outside the band, but it comes from a few runs, and not from the typical one"
_NEVER_TIED_BY_CHANCE = {"tokens", "input_tokens", "output_tokens", "cost", "duration"}


class BandResult(NamedTuple):
    comparison: Comparison
    outside: Sequence[Finding] = ()  # the runs that are outside the band, if it fails
    unsettled: Sequence[str] = ()


def paired_up(measure: str, key: str, sides: Sides) -> Pairing[float] | None:
    baseline, candidate = sides.before.measured(measure), sides.after.measured(measure)
    if baseline is None or candidate is None:
        return None
    return Pairing(applied_only(baseline), applied_only(candidate), key, sides.is_paired)


def compare(relative: Relative, measure: str, sides: Sides, level: Level) -> BandResult:
    pairing = paired_up(measure, relative.key, sides)
    if pairing is None or not pairing.is_possible:
        return _undecided(relative, sentences(pairing.doubts) if pairing else NOT_SAVED)
    if sides.has_reused and relative.key == "duration":
        return _undecided(relative, _REUSED_TIME)

    figure = Figure(relative.band, is_count=relative.key not in _NEVER_TIED_BY_CHANCE)
    pairs = {case: (pairing.before[case], pairing.after[case]) for case in pairing.shared}
    if pairs:
        twinned = {
            c for c, (old, new) in pairs.items() if c in sides.twinned and len(old) == len(new)
        }
        found = bands.compare_paired(pairs, figure, level, twinned)
        basis, unsettled = f"over {count(len(pairs), 'case')}", found.unsettled
    else:
        earlier, later = pairing.groups()
        found = bands.compare_groups(earlier, later, figure, level)
        basis = f"unpaired: {count(len(later), 'run')} against {len(earlier):,}"
        unsettled = tuple(pairing.after) if found.unsettled else ()
    if found.interval:
        basis += f", {_interval(*found.interval)}"
    if found.p_value is not None:
        basis += f", {chance(found.p_value)}"
    headline = (
        f"{relative.key} {_change(relative, found.baseline, found.candidate)} a run ({basis})"
    )
    verdict, reasons, more = _verdict(found, pairs)
    comparison = Comparison(
        measure=relative.key,
        verdict="undecided" if pairing.doubts and verdict == "pass" else verdict,
        message=sentences([headline, *reasons, *pairing.doubts, *pairing.notes]),
        baseline=found.baseline,
        candidate=found.candidate,
        p_value=found.p_value,
        paired=pairing.is_paired,
        cases=tuple(
            CaseFigures(
                case=case, baseline=fmean(old), candidate=fmean(new), outlier=case in found.outliers
            )
            for case, (old, new) in pairs.items()
        ),
        interval=found.interval,
        more_runs=more and more.candidate,
        more_baseline_runs=more and more.baseline,
    )
    if not pairs:
        usual = dict.fromkeys(pairing.after if found.is_confirmed else (), found.baseline)
    else:
        usual = {c: fmean(pairs[c][0]) for c in (pairs if found.is_confirmed else found.outliers)}
    return BandResult(comparison, list(_outside(relative, measure, usual, sides.after)), unsettled)


def _undecided(relative: Relative, reason: str) -> BandResult:
    return BandResult(Comparison(measure=relative.key, verdict="undecided", message=reason))


def _verdict(found: Totals, pairs: Pairs) -> tuple[Verdict, list[str], MoreRuns | None]:
    if found.is_confirmed:
        return "fail", [], None
    if found.outliers:
        return "fail", [f"far outside the band: {cases_named(found.outliers)}"], None
    if found.more_runs and not found.is_lopsided:
        reason, more = "that is outside the band, but within the noise", found.more_runs
    elif found.suspects:
        reason = f"far outside the band, but on too few runs: {cases_named(found.suspects)}"
        old, new = (min(len(pairs[c][side]) for c in found.suspects) for side in (0, 1))
        more = MoreRuns(max(STEADY_RUNS - new, 0), max(STEADY_RUNS - old, 0))
    elif found.more_runs:
        advice = more_runs(found.more_runs, bool(pairs), is_sure=False)
        return "undecided", [_LOPSIDED, advice], found.more_runs
    elif found.unsettled:
        reason, more = NOT_SETTLED, MoreRuns(1, 0)
    else:
        return "pass", [_FREAK] if found.is_freak else [], None
    return "undecided", [reason, more_runs(more, bool(pairs))], more


def _interval(low: float, high: float) -> str:
    if math.isclose(low, high):
        return "no noise"
    return f"95% interval {_percent(low)} to {_percent(high)}"


def _percent(ratio: float) -> str:
    change = round((ratio - 1) * 100)
    return "over +9,999%" if change > 9999 else f"{change:+,}%" if change else "0%"


def _outside(
    relative: Relative, measure: str, usual: Mapping[str, float], after: Snapshot
) -> Iterator[Finding]:
    for name, before in usual.items():
        case = after.cases[name]
        for run_id, value in zip(case.runs, case.measurements[measure], strict=True):
            if value is None or isinstance(value, str):
                continue
            if not bands.is_inside(before, value, relative.band):
                yield Finding(run_id, None, f"{relative.key} {_change(relative, before, value)}")


def _change(relative: Relative, before: float, after: float) -> str:
    show = relative.unit.show
    if before == after:
        return f"stayed at {show(after)}"
    share = f" {abs(after / before - 1):.0%}," if before else ""
    return f"{'rose' if after > before else 'fell'}{share} from {show(before)} to {show(after)}"

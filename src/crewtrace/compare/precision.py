"""Says how noisy a baseline is, what the suite can detect, and whether more runs would help."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from crewtrace.compare import bands, levels, noise, power
from crewtrace.compare.noise import ROUNDING, CaseChange, Noise, Scale
from crewtrace.compare.pairs import applied_only, known
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation.measures import measure_name
from crewtrace.evaluation.repeats import STEADY_RUNS
from crewtrace.evaluation.results import Results, RuleResults
from crewtrace.rules.quantity import Band
from crewtrace.text import count, one_line

_OFF_THE_SCALE = "over 9,999%"
_USUAL_BAND = Band(0.8, 1.2, "within 20% of baseline")
_ERRORS_IN_A_MARGIN = 5
_ERROR_OF_A_RATE = 0.03
_NO_REPEATS = (
    "The crew's noise is not known, as its cases were not repeated. "
    "`crewtrace test --repeat auto --save-baseline FILE` repeats them as needed."
)


def sentences(snapshot: Snapshot, results: Results) -> Iterator[str]:
    """Describe the figure of each band, or tokens if there is no band."""
    told = set()
    for measure, key, band, chance in _bands(results):
        samples = _samples(snapshot, measure)
        if samples and (measure, band) not in told:
            told.add((measure, band))
            if not (found := _noise(samples)):
                yield _NO_REPEATS
                return
            yield _sentence(key, found, band, chance)


def imprecise_cases(snapshot: Snapshot, results: Results) -> frozenset[str]:
    """Find the cases to run again, until the baseline's own error is small beside each limit."""
    cases = _seldom_run(snapshot)
    for each in _of_severity(results, "error"):
        for band in each.bands:
            cases |= imprecise_for_band(snapshot, measure_name(each.rule, band.key), band.band)
        if levels.compares_rates(each.rule):
            saved = {name: case.results[each.rule.name] for name, case in snapshot.cases.items()}
            held = {
                name: [float(result == "pass") for result in own if result in ("pass", "fail")]
                for name, own in saved.items()
            }
            cases |= _noisy({name: own for name, own in held.items() if own}, _ERROR_OF_A_RATE)
    return frozenset(cases)


def imprecise_for_band(snapshot: Snapshot, measure: str, band: Band) -> set[str]:
    most_error = power.margin(band) / _ERRORS_IN_A_MARGIN
    return _seldom_run(snapshot) | _noisy(_samples(snapshot, measure), most_error)


def _seldom_run(snapshot: Snapshot) -> set[str]:
    return {name for name, case in snapshot.cases.items() if len(case.repeats) < STEADY_RUNS}


def _bands(results: Results) -> Iterator[tuple[str, str, Band, float]]:
    if not any(each.bands for each in results.rules):
        level, _ = levels.of_family([], None)
        yield "tokens", "tokens", _USUAL_BAND, bands.one_way(_USUAL_BAND, level)
    for family in (_of_severity(results, "error"), _of_severity(results, "warn")):
        level, _ = levels.of_family([each.rule for each in family], None)
        for each in family:
            for own in each.bands:
                chance = bands.one_way(own.band, level)
                measure = measure_name(each.rule, own.key)
                scope = "" if measure == own.key else f" in '{one_line(each.rule.name, 50)}'"
                yield measure, own.key + scope, own.band, chance


def _of_severity(results: Results, severity: str) -> list[RuleResults]:
    return [each for each in results.rules if each.rule.settings.severity == severity]


def _samples(snapshot: Snapshot, measure: str) -> dict[str, list[float]]:
    """Give the logarithm of each known figure, by case."""
    values = known(applied_only(snapshot.measured(measure) or {}))
    scale = Scale.of(values.values())
    return {case: scale.logs(own) for case, own in values.items()}


def _noise(samples: Mapping[str, Sequence[float]]) -> Noise | None:
    """Give the noise of a comparison with one new run of each case."""
    return noise.within_cases([CaseChange.of_runs(own, [0]) for own in samples.values()])


def _noisy(samples: Mapping[str, Sequence[float]], most_error: float) -> set[str]:
    found = _noise(samples) if samples else None
    if found and found.spread(runs=power.MOST_RUNS).error <= most_error:
        return set()
    return set(samples)


def _sentence(key: str, found: Noise, band: Band, chance: float) -> str:
    sigma = math.sqrt(fmean(found.variances))
    if sigma < ROUNDING:
        return f"{key}: no noise from run to run, so any change shows."
    margin = power.margin(band)
    smallest = power.smallest_change(found.spread(), chance)
    sign = -1 if band.low and band.high == math.inf else 1  # a band that only limits a fall
    detected, width = _percent(sign * smallest), _percent(sign * margin)
    spread = _percent(sigma)
    detects = f"detects a change of {detected}"
    if detected == _OFF_THE_SCALE:
        detects = "cannot tell a change from noise"
    sentence = (
        f"{key}: runs of a case differ by {'about ' * spread[0].isdigit()}{spread}. "
        f"With 1 run a case, this suite {detects}"
    )
    if smallest <= margin:
        return f"{sentence}, which is enough for {width}."
    more = power.to_detect(found, margin, chance)
    runs = f"{count(1 + more.candidate, 'run')} a case"
    runs += f", with {more.baseline:,} more in the baseline," if more.baseline else ""
    return f"{sentence}; {runs} would detect {width}."


def _percent(logarithm: float) -> str:
    share = abs(math.expm1(min(logarithm, 5)))
    return _OFF_THE_SCALE if share > 100 else "under 1%" if share < 0.005 else f"{share:,.0%}"

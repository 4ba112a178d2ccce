"""Compares how often a rule holds with how often it held in the baseline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from crewtrace.compare import exact_tests, noise
from crewtrace.compare.exact_tests import Stratum
from crewtrace.compare.levels import Level
from crewtrace.compare.noise import CaseChange
from crewtrace.compare.pairs import Pairing, Side, Sides, chance, more_runs
from crewtrace.compare.power import MoreRuns
from crewtrace.compare.snapshot import SavedResult, Snapshot
from crewtrace.evaluation.measures import NOT_APPLIED
from crewtrace.evaluation.repeats import NOT_SETTLED, STEADY_RUNS
from crewtrace.model.overview import NO_CASE
from crewtrace.model.results import Verdict
from crewtrace.rules.rule import Rule
from crewtrace.text import count

_HELD = {"pass": True, "fail": False}
_SUSPICIOUS = 0.05  # a drop this unlikely does not pass, though it is too likely to fail
_TIMES_THE_RUNS = (2, 3, 4, 6, 8, 12)  # that are tried, to see what more runs would show


class CaseChanges(NamedTuple):
    broken: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()


@dataclass(frozen=True)
class RateVerdict:
    verdict: Verdict
    messages: Sequence[str]
    unsettled: Sequence[str] = ()  # cases whose next run could change the verdict
    interval: tuple[float, float] | None = None


def paired_up(fingerprint: str, sides: Sides) -> Pairing[bool] | None:
    """Pair a rule's results by case, or return None if either side has none."""
    baseline, candidate = sides.before.results(fingerprint), sides.after.results(fingerprint)
    if baseline is None or candidate is None:
        return None
    return Pairing(_side(baseline), _side(candidate), "result of this rule", sides.is_paired)


def of_own_case(rule: Rule, sides: Sides) -> CaseChanges:
    """Tell whether a case's own `expect` broke or was fixed."""
    baseline, candidate = sides.before.results_of(rule), sides.after.results_of(rule)
    if baseline is None or candidate is None:
        return CaseChanges()
    return changed(Pairing(_side(baseline), _side(candidate), ""))


def case_changes(before: Snapshot, after: Snapshot) -> dict[str, CaseChanges]:
    """List broken and fixed cases for each rule that both sides have, by its name in `after`."""
    sides = Sides.of(before, after)
    pairings = {name: paired_up(own, sides) for name, own in after.rules.items()}
    return {name: changed(pairing) for name, pairing in pairings.items() if pairing}


def changed(pairing: Pairing[bool]) -> CaseChanges:
    """Find the cases where the rule holds in a smaller share of the runs, and in a larger one."""
    gains = {
        case: sum(new) * len(old) - sum(old) * len(new)
        for case in pairing.shared
        if case != NO_CASE
        for old, new in [(pairing.before[case], pairing.after[case])]
    }
    return CaseChanges(
        broken=tuple(case for case, gain in gains.items() if gain < 0),
        fixed=tuple(case for case, gain in gains.items() if gain > 0),
    )


def as_often(family: Mapping[str, Pairing[bool]], level: Level) -> dict[str, RateVerdict]:
    """Decide each `as often as baseline` rule. The rules share one chance of a false alarm."""
    strata = {name: _strata(pairing) for name, pairing in family.items() if pairing.is_possible}
    worse = {name for name, own in strata.items() if exact_tests.is_worse(own)}
    # Rules that break together are one test, so eight broken cases fail however many they break.
    tests = {own: exact_tests.chances(own) for own in strata.values()} if worse else {}
    corrected = dict(zip(tests, exact_tests.corrected(list(tests.values())), strict=True))
    verdicts = {}
    for name, pairing in family.items():
        found = RateVerdict("pass", [_rate(pairing)] if pairing.is_possible else [])
        if name in worse:
            found = _drop(pairing, tests[strata[name]].observed, corrected[strata[name]], level)
        doubts = pairing.doubts or _newly_broken(pairing, level)
        verdict = "undecided" if doubts and found.verdict == "pass" else found.verdict
        messages = [*found.messages, *doubts, *pairing.notes]
        verdicts[name] = RateVerdict(verdict, messages, found.unsettled, _interval(pairing))
    return verdicts


def _interval(pairing: Pairing[bool]) -> tuple[float, float] | None:
    """Give the 95% interval of the change in the share of runs that hold, if the runs show one."""
    before, after = pairing.groups()
    pairs = [(pairing.before[case], pairing.after[case]) for case in pairing.shared]
    cases = [CaseChange.of_runs(*pair) for pair in pairs]
    if found := noise.between_cases(cases):
        change, spread = fmean(case.change for case in cases), found.spread()
    elif min(len(before), len(after)) > 1:
        change, spread = fmean(after) - fmean(before), noise.between_groups(before, after)
    else:
        return None
    margin = spread.margin()
    return (max(change - margin, -1), min(change + margin, 1)) if margin else None


def _newly_broken(pairing: Pairing[bool], level: Level) -> list[str]:
    """Doubt a rule that breaks in cases which did not trigger it before, and so have no pair."""
    if not (broken := [case for case in pairing.newly_applied if not all(pairing.after[case])]):
        return []
    before, _ = pairing.groups()
    after = [held for case in pairing.newly_applied for held in pairing.after[case]]
    both = [Stratum(len(before), before.count(False), len(after), after.count(False))]
    is_most = len(broken) > len(pairing.shared) and exact_tests.is_worse(both)
    if not (is_most or exact_tests.is_within(exact_tests.chances(both).observed, level.chance)):
        return []
    return [
        f"it broke in {count(len(broken), 'case')} that it did not apply to in the baseline. "
        "If that change is meant, save the baseline again"
    ]


def _drop(pairing: Pairing[bool], p_value: float, corrected: float, level: Level) -> RateVerdict:
    """Decide a rule that holds less often."""
    sentence, strata = _rate(pairing), _strata(pairing)
    before, after = pairing.groups()
    is_clean_fall = all(before) and not any(after)
    is_literal = len(before) == len(after) == 1 and not level.can_wait  # no noise to estimate
    if is_literal or (pairing.is_paired and _is_noiseless(strata) and corrected > level.now):
        return RateVerdict("fail", [sentence])
    if is_clean_fall and p_value:  # which is 0.0 for many hundreds of runs
        by_chance = exact_tests.chance_of_a_clean_fall(len(before), len(after))
        corrected = min(corrected, by_chance * corrected / p_value)
    sentence += f"; {chance(p_value)}"
    if exact_tests.is_within(corrected, level.now):
        return RateVerdict("fail", [sentence])
    if level.can_wait and (is_clean_fall or _times_to_confirm(strata, _SUSPICIOUS)):
        cases = zip(pairing.shared, strata, strict=False)
        varying = [case for case, own in cases if _varies(own)] or list(pairing.after)
        return RateVerdict("undecided", [f"{sentence}; {NOT_SETTLED}"], varying)
    if is_clean_fall or exact_tests.is_within(corrected, _SUSPICIOUS):
        advice = _advice(pairing, level.now * p_value / corrected)
        return RateVerdict("undecided", [f"{sentence}, which may be chance. {advice}"])
    return RateVerdict("pass", [f"{sentence}, too small a drop to confirm"])


def _is_noiseless(strata: Sequence[Stratum]) -> bool:
    """Tell whether each case always does the same, and those that changed all broke."""
    return all(
        min(own.runs, own.baseline_runs) >= STEADY_RUNS
        and (own.baseline_failures, own.failures) == (0, own.runs)
        for own in filter(_varies, strata)
    )


def _varies(own: Stratum) -> bool:
    return 0 < own.failures + own.baseline_failures < own.runs + own.baseline_runs


def _times_to_confirm(strata: Sequence[Stratum], level: float, *, both: bool = False) -> int | None:
    """Find how many times the runs would confirm the drop, if they went on as they have."""
    most = _TIMES_THE_RUNS[-1] * 2 // max(own.runs for own in strata) if len(strata) > 1 else 12
    for times in (each for each in _TIMES_THE_RUNS if each <= max(most, 2)):
        old = times if both else 1
        grown = (
            Stratum(
                s.baseline_runs * old, s.baseline_failures * old, s.runs * times, s.failures * times
            )
            for s in filter(_varies, strata)
        )
        if exact_tests.is_within(exact_tests.chances(grown).observed, level):
            return times
    return None


def _advice(pairing: Pairing[bool], level: float) -> str:
    strata = _strata(pairing)
    runs, baseline_runs = min(s.runs for s in strata), min(s.baseline_runs for s in strata)
    if times := _times_to_confirm(strata, level):
        return more_runs(MoreRuns(runs * (times - 1), 0), pairing.is_paired)
    times = _times_to_confirm(strata, level, both=True) or _TIMES_THE_RUNS[-1]
    return more_runs(MoreRuns(runs * (times - 1), baseline_runs * (times - 1)), pairing.is_paired)


def _rate(pairing: Pairing[bool]) -> str:
    before, after = pairing.groups()
    gain = sum(after) * len(before) - sum(before) * len(after)
    is_one_each = len(before) == len(after) == len(pairing.shared)
    sentence = f"held in {sum(after):,} of {count(len(after), 'case' if is_one_each else 'run')}"
    earlier = f"{sum(before):,}" + ("" if len(before) == len(after) else f" of {len(before):,}")
    if gain:
        sentence += f", {'up' if gain > 0 else 'down'} from {earlier}"
    else:
        sentence += ", as often as in the baseline"
    if not pairing.is_paired:
        return f"{sentence} (unpaired)"
    return sentence if is_one_each else f"{sentence} (over {count(len(pairing.shared), 'case')})"


def _strata(pairing: Pairing[bool]) -> tuple[Stratum, ...]:
    pairs = [(pairing.before[case], pairing.after[case]) for case in pairing.shared]
    return tuple(
        Stratum(len(before), before.count(False), len(after), after.count(False))
        for before, after in pairs or [pairing.groups()]
    )


def _side(results: Mapping[str, Sequence[SavedResult]]) -> Side[bool]:
    return {
        case: [_HELD.get(result) for result in own if result != NOT_APPLIED]
        for case, own in results.items()
    }

"""Compares how often a rule holds with how often it held in the baseline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crewtrace.compare import exact_tests
from crewtrace.compare.bands import ALPHA
from crewtrace.compare.exact_tests import Stratum
from crewtrace.compare.pairs import Pairing, Side, chance
from crewtrace.compare.snapshot import SavedResult, Snapshot
from crewtrace.evaluation.measures import NOT_APPLIED
from crewtrace.model.overview import NO_CASE
from crewtrace.model.results import Verdict
from crewtrace.text import count

_HELD = {"pass": True, "fail": False}


class CaseChanges(NamedTuple):
    broken: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()


@dataclass(frozen=True)
class RateVerdict:
    verdict: Verdict
    messages: Sequence[str]


def paired_up(fingerprint: str, before: Snapshot, after: Snapshot) -> Pairing[bool] | None:
    """Pair a rule's results by case, or return None if either side has none."""
    baseline, candidate = before.results(fingerprint), after.results(fingerprint)
    if baseline is None or candidate is None:
        return None
    return Pairing(_side(baseline), _side(candidate), "result of this rule")


def case_changes(before: Snapshot, after: Snapshot) -> dict[str, CaseChanges]:
    """List broken and fixed cases for each rule that both sides have, by its name in `after`."""
    pairings = {name: paired_up(own, before, after) for name, own in after.rules.items()}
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


def as_often(family: Mapping[str, Pairing[bool]]) -> dict[str, RateVerdict]:
    """Decide each `as often as baseline` rule. The rules share one chance of a false alarm."""
    strata = {name: _strata(pairing) for name, pairing in family.items() if pairing.is_possible}
    worse = {name for name, own in strata.items() if exact_tests.is_worse(own)}
    chances = {name: exact_tests.chances(own) for name, own in strata.items()} if worse else {}
    level = exact_tests.tarone_level([each.least for each in chances.values()])
    return {
        name: _rate_verdict(pairing, chances[name].observed if name in worse else None, level)
        for name, pairing in family.items()
    }


def _rate_verdict(pairing: Pairing[bool], p_value: float | None, level: float) -> RateVerdict:
    """Decide one rule. `p_value` is None unless the rule holds less often."""
    if not pairing.is_possible:
        return RateVerdict("undecided", pairing.doubts)
    verdict: Verdict = "undecided" if pairing.doubts else "pass"
    sentence = _rate(pairing)
    before, after = pairing.groups()
    if p_value is not None and len(before) == len(after) == 1:  # nothing to estimate noise from
        verdict = "fail"
    elif p_value is not None:
        sentence += f"; {chance(p_value)}"
        if exact_tests.is_within(p_value, level):
            verdict = "fail"
        elif exact_tests.is_within(p_value, ALPHA):
            sentence += f", which may be chance among this many rules (the limit is {level:.2g})"
        else:
            sentence += ", too small a drop to confirm"
    return RateVerdict(verdict, [sentence, *pairing.doubts, *pairing.notes])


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
        return f"{sentence} (unpaired, as no case is on both sides)"
    return sentence if is_one_each else f"{sentence} (over {count(len(pairing.shared), 'case')})"


def _strata(pairing: Pairing[bool]) -> list[Stratum]:
    pairs = [(pairing.before[case], pairing.after[case]) for case in pairing.shared]
    return [
        Stratum(len(before), before.count(False), len(after), after.count(False))
        for before, after in pairs or [pairing.groups()]
    ]


def _side(results: Mapping[str, Sequence[SavedResult]]) -> Side[bool]:
    return {
        case: [_HELD.get(result) for result in own if result != NOT_APPLIED]
        for case, own in results.items()
    }

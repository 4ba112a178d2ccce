"""Takes drawn runs through the gate's own comparison and stopping rules, with no store."""

from __future__ import annotations

from benchmarks.gate.crews import Figures, Runs
from crewtrace.compare import comparisons, levels, precision, rates
from crewtrace.compare.pairs import Pairing, Sides
from crewtrace.compare.snapshot import CaseSnapshot, Snapshot
from crewtrace.evaluation.profile import Profile
from crewtrace.evaluation.repeats import Look
from crewtrace.model.results import worst
from crewtrace.rules import quantity
from crewtrace.rules.assertions.base import Relative
from crewtrace.suites.auto_repeat import USUAL_MOST

BAND = "within 20% of baseline"
_BAND = quantity.parse(BAND, quantity.COUNT)

Outcomes = dict[str, list[bool]]  # whether a rule held in each run, by case


def fixed(before: Figures, after: Figures, rules: dict[str, tuple[Outcomes, Outcomes]]) -> str:
    """Give the verdict of a band on each measure, and of some `as often as baseline` rules."""
    of_bands, of_rates = levels.of(len(before), bool(rules), None)
    verdicts = [each.comparison.verdict for each in _bands(before, after, of_bands)]
    family = {name: Pairing(*sides, "") for name, sides in rules.items()}
    return worst([*verdicts, *(each.verdict for each in rates.as_often(family, of_rates).values())])


def precise_baseline(tokens: Runs) -> Runs:
    """Take as many of the runs as `--repeat auto --save-baseline` would make."""
    taken = dict.fromkeys(tokens, 1)
    for _ in range(USUAL_MOST - 1):
        snapshot = _snapshot({"tokens": _first(tokens, taken)})
        if not (cases := precision.imprecise_for_band(snapshot, "tokens", _BAND)):
            break
        taken |= {case: taken[case] + 1 for case in cases}
    return _first(tokens, taken)


def auto(before: Runs, after: Runs) -> tuple[str, int]:
    """Give the verdict of `--repeat auto` on a band on tokens, and the runs that it took."""

    def look_at(runs: Runs, look: Look):
        level, _ = levels.of(1, False, look)
        [found] = _bands({"tokens": before}, {"tokens": runs}, level)
        return found.comparison.verdict, found.unsettled

    return _rounds(after, look_at)


def auto_rate(before: Outcomes, after: Outcomes) -> tuple[str, int]:
    """Do the same for a rule that holds `as often as baseline`."""

    def look_at(runs: Outcomes, look: Look):
        _, level = levels.of(0, True, look)
        found = rates.as_often({"": Pairing(before, runs, "")}, level)[""]
        return found.verdict, found.unsettled

    return _rounds(after, look_at)


def _rounds(runs, look_at) -> tuple[str, int]:
    taken = dict.fromkeys(runs, 1)
    for number in range(1, USUAL_MOST + 1):
        verdict, unsettled = look_at(_first(runs, taken), Look(number, number == USUAL_MOST))
        if not unsettled:
            break
        taken |= {case: taken[case] + 1 for case in unsettled}
    return verdict, sum(taken.values())


def _bands(before: Figures, after: Figures, level: levels.Level) -> list[comparisons.BandResult]:
    sides = Sides.of(_snapshot(before), _snapshot(after))
    return [
        comparisons.compare(Relative(key, "", quantity.COUNT, _BAND), key, sides, level)
        for key in before
    ]


def _first(runs, taken: dict[str, int]):
    return {case: own[: taken[case]] for case, own in runs.items()}


def _snapshot(figures: Figures) -> Snapshot:
    cases = {
        name: CaseSnapshot(
            runs=[""] * len(own),
            crews=[None] * len(own),
            measurements={measure: runs[name] for measure, runs in figures.items()},
            results={},
        )
        for name, own in next(iter(figures.values()), {}).items()
    }
    return Snapshot(rules={}, cases=cases, profile=Profile())

"""Compares each rule's results with a baseline's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from crewtrace.compare import comparisons, levels, rates
from crewtrace.compare.levels import Level
from crewtrace.compare.pairs import Pairing, Sides, cases_named, shared_cases
from crewtrace.compare.snapshot import Snapshot, fingerprint
from crewtrace.evaluation.measures import NOT_APPLIED, measure_name
from crewtrace.evaluation.repeats import Look
from crewtrace.evaluation.results import Results, RuleResults
from crewtrace.evaluation.reuse import Reuse
from crewtrace.evaluation.verdicts import Compared
from crewtrace.text import count, listing, one_line

_FILTERED_OUT = "the baseline has no run of the chosen cases and crews"
_UNNAMED = "crew"  # what CrewAI calls every crew that was given no name


def _another_crew(difference: str, old: set[str], new: set[str]) -> str:
    sides = (listing([f"'{one_line(name)}'" for name in sorted(each)], 3) for each in (old, new))
    return (
        f"the baseline is of another crew: it has {difference.format(*sides)}. "
        "Name this crew's baseline or, after a renaming, save it again"
    )


@dataclass(frozen=True)
class SnapshotBaseline:
    before: Snapshot
    after: Snapshot  # of the results that will be compared
    reused: Mapping[str, Reuse]  # by run
    unpaired: bool = False
    window_share: float | None = None  # of the usual chance of a false failure, for a window

    @cached_property
    def sides(self) -> Sides:
        return Sides.of(self.before, self.after, self.reused, unpaired=self.unpaired)

    @property
    def problem(self) -> str | None:
        before, after = self.before, self.after
        if not before.cases:
            return _FILTERED_OUT
        old, new = before.crews, after.crews
        is_named_by_run = len(old) == len(before.run_ids) > 2  # as other tools' spans may be
        if old and new and old.isdisjoint(new) and not is_named_by_run:
            return _another_crew("runs of {}, and these are of {}", old, new)
        if old == new == {_UNNAMED} and not shared_cases(before.cases, after.cases):
            old, new = before.profile.usual_roles, after.profile.usual_roles
            if old and new and old.isdisjoint(new):
                return _another_crew("the agents {}, and these runs have {}", old, new)
        return None

    def compare(self, results: Results, look: Look | None) -> Mapping[str, Compared]:
        shared = [each for each in results.rules if not each.rule.is_for_one_case]
        # A warning must not make a blocking rule more lenient, and is not worth more runs.
        blocking = [each for each in shared if each.rule.settings.severity == "error"]
        warning = [each for each in shared if each.rule.settings.severity == "warn"]
        compared = self._family(blocking, look) | self._family(warning, None)
        for each in (each for each in results.rules if each.rule.is_for_one_case):
            if each.counts.applied:
                broken, fixed = rates.of_own_case(each.rule, self.sides)
                compared[each.rule.name] = Compared(broken_cases=broken, fixed_cases=fixed)
            else:
                level = Level(0, look if each.rule.settings.severity == "error" else None)
                compared[each.rule.name] = self._untriggered(each, level)
        return compared

    def _family(self, family: Sequence[RuleResults], look: Look | None) -> dict[str, Compared]:
        pairings = {
            each.rule.name: pairing
            for each in family
            if each.rule.decides_single_runs
            and (pairing := rates.paired_up(fingerprint(each.rule), self.sides))
        }
        of_bands, of_rates = (
            Level(level.chance * self.window_share, is_window=True) if self.window_share else level
            for level in levels.of_family([e.rule for e in family if e.counts.applied], look)
        )
        as_often = {each.rule.name for each in family if levels.compares_rates(each.rule)}
        by_rate = rates.as_often({n: own for n, own in pairings.items() if n in as_often}, of_rates)
        return {
            name: self._triggered(each, pairings.get(name), by_rate.get(name), of_bands)
            if each.counts.applied
            else self._untriggered(each, of_bands)
            for each in family
            for name in [each.rule.name]
        }

    def _triggered(
        self,
        results: RuleResults,
        pairing: Pairing[bool] | None,
        rate: rates.RateVerdict | None,
        level: Level,
    ) -> Compared:
        compared = Compared()
        if rate:
            unsettled = frozenset(rate.unsettled)
            compared = Compared(rate.verdict, rate.messages, rate.interval, unsettled=unsettled)
        elif levels.compares_rates(results.rule):
            compared = Compared("undecided", [comparisons.NOT_SAVED])
        bands = [
            comparisons.compare(band, measure_name(results.rule, band.key), self.sides, level)
            for band in results.bands
        ]
        cases = rates.changed(pairing) if pairing else rates.CaseChanges()
        return replace(
            compared,
            comparisons=tuple(band.comparison for band in bands),
            outside_bands=[finding for band in bands for finding in band.outside],
            broken_cases=cases.broken,
            fixed_cases=cases.fixed,
            is_made=bool(rate and pairing and pairing.is_possible)
            or any(band.comparison.baseline is not None for band in bands),
            unsettled=compared.unsettled.union(*(band.unsettled for band in bands)),
        )

    def _untriggered(self, results: RuleResults, level: Level) -> Compared:
        """Doubt a rule that applied in the baseline, as what it watched may only be renamed."""
        rule, before = results.rule, self.sides.before
        saved = [before.measured(measure_name(rule, band.key)) for band in results.bands]
        for values in filter(None, [before.results_of(rule), *saved]):
            applied = {case: sum(v != NOT_APPLIED for v in own) for case, own in values.items()}
            if cases := [case for case, runs in applied.items() if runs]:
                message = (
                    f"in the baseline it applied to {count(sum(applied.values()), 'run')}, of "
                    f"{cases_named(cases)}. If that change is meant, save the baseline again"
                )
                is_by_chance = any(applied[case] < len(values[case]) for case in cases)
                unsettled = frozenset(cases if level.can_wait and is_by_chance else ())
                return Compared("undecided", [message], unsettled=unsettled)
        return Compared()

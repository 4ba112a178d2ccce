"""Compares each rule's results with a baseline's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from crewtrace.compare import comparisons, rates
from crewtrace.compare.pairs import Pairing
from crewtrace.compare.snapshot import Snapshot, fingerprint
from crewtrace.evaluation.measures import measure_name
from crewtrace.evaluation.results import Results, RuleResults
from crewtrace.evaluation.verdicts import Compared
from crewtrace.rules.rule import AS_BASELINE, Rule


@dataclass(frozen=True)
class SnapshotBaseline:
    before: Snapshot
    after: Snapshot  # of the results that will be compared

    @property
    def is_empty(self) -> bool:
        return not self.before.cases

    def compare(self, results: Results) -> Mapping[str, Compared]:
        shared = [each for each in results.rules if not each.rule.is_for_one_case]
        pairings = {
            each.rule.name: pairing
            for each in shared
            if each.rule.decides_single_runs
            and (pairing := rates.paired_up(fingerprint(each.rule), self.before, self.after))
        }
        as_often = [each.rule for each in shared if _compares_rates(each.rule)]
        by_rate: dict[str, rates.RateVerdict] = {}
        for severity in ("error", "warn"):  # a warning must not make a blocking rule more lenient
            family = {rule.name for rule in as_often if rule.settings.severity == severity}
            by_rate |= rates.as_often({n: own for n, own in pairings.items() if n in family})
        return {
            name: self._triggered(each, pairings.get(name), by_rate.get(name))
            if each.counts.applied
            else self._untriggered(each, pairings.get(name))
            for each in shared
            for name in [each.rule.name]
        }

    def _triggered(
        self, results: RuleResults, pairing: Pairing[bool] | None, rate: rates.RateVerdict | None
    ) -> Compared:
        compared = Compared()
        if rate:
            compared = Compared(rate.verdict, rate.messages)
        elif _compares_rates(results.rule):
            compared = Compared("undecided", [comparisons.NOT_SAVED])
        bands = [
            comparisons.compare(band, measure_name(results.rule, band.key), self.before, self.after)
            for band in results.bands
        ]
        cases = rates.changed(pairing) if pairing else rates.CaseChanges()
        return replace(
            compared,
            comparisons=tuple(comparison for comparison, _ in bands),
            outside_bands=[finding for _, findings in bands for finding in findings],
            broken_cases=cases.broken,
            fixed_cases=cases.fixed,
        )

    def _untriggered(self, results: RuleResults, pairing: Pairing[bool] | None) -> Compared:
        """Doubt the rule if the cases that triggered it in the baseline were not run."""
        rule = results.rule
        figures = (
            comparisons.paired_up(measure_name(rule, band.key), band.key, self.before, self.after)
            for band in results.bands
        )
        for each in (pairing if rule.settings.holds == AS_BASELINE else None, *figures):
            if each and each.absent:
                return Compared("undecided", each.doubts[:1])
        return Compared()


def _compares_rates(rule: Rule) -> bool:
    return rule.settings.holds == AS_BASELINE and rule.decides_single_runs

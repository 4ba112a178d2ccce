"""Sets two baselines side by side, with no verdict."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from statistics import fmean

from crewtrace.compare import changes, rates
from crewtrace.compare.intervals import samples
from crewtrace.compare.pairs import shared_cases
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation.measures import STANDARD
from crewtrace.model.results import Changes


@dataclass(frozen=True)
class Total:
    """The mean over cases of each case's mean."""

    measure: str
    baseline: float
    candidate: float


@dataclass(frozen=True)
class RuleChange:
    name: str  # the rule's
    broken_cases: tuple[str, ...]
    fixed_cases: tuple[str, ...]


@dataclass(frozen=True)
class Difference:
    shared_cases: int
    missing_cases: tuple[str, ...]
    new_cases: tuple[str, ...]
    rules: tuple[RuleChange, ...]  # only those with a case that broke or was fixed
    totals: tuple[Total, ...]
    changes: Changes


def between(before: Snapshot, after: Snapshot) -> Difference:
    shared = set(shared_cases(before.cases, after.cases))
    by_rule = rates.case_changes(before, after)
    turned = (RuleChange(name, own.broken, own.fixed) for name, own in by_rule.items())
    return Difference(
        shared_cases=len(shared),
        missing_cases=tuple(sorted(before.cases.keys() - shared)) if shared else (),
        new_cases=tuple(sorted(after.cases.keys() - shared)) if shared else (),
        rules=tuple(each for each in turned if each.broken_cases or each.fixed_cases),
        totals=tuple(_totals(before, after, shared)),
        changes=changes.between(before.profile, after.profile),
    )


def _totals(before: Snapshot, after: Snapshot, shared: Collection[str]) -> Iterator[Total]:
    for measure in STANDARD:
        old, new = _means(before, measure), _means(after, measure)
        if shared:
            known = [case for case in shared if case in old and case in new]
            old, new = ({case: side[case] for case in known} for side in (old, new))
        if old and new:
            yield Total(measure, fmean(old.values()), fmean(new.values()))


def _means(snapshot: Snapshot, measure: str) -> dict[str, float]:
    return {name: fmean(values) for name, values in samples(snapshot, measure).items()}

"""Judges rules on rates and baselines over a moving window, which is looked at again and again.

`check` looks once, and may be wrong 2% of the time. So here a failure needs more evidence, and
what `check` would fail without that evidence is undecided.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from crewtrace.compare import exact_tests, snapshot, sources
from crewtrace.compare.baseline import SnapshotBaseline
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation.results import evaluate
from crewtrace.evaluation.verdicts import decide, without_runs
from crewtrace.model.results import RuleResult
from crewtrace.rules.judge_question import Judge
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store import runs, verdicts
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection

RATE_LEVEL = 0.005  # that a crew which just meets `in N% of runs` does this badly in one window
_MONTH, _SHORTEST = timedelta(days=30), timedelta(minutes=10)
_LEVELS_A_MONTH = 2  # benchmarks/false_alarms.py measures what comes of it


def is_about_many_runs(rule: Rule) -> bool:
    return rule.needs_baseline or rule.settings.holds != 1


def level_share(length: timedelta) -> float:
    """Give each look's share of `check`'s chance of a false failure."""
    return min(_LEVELS_A_MONTH * max(length, _SHORTEST) / _MONTH, 1)


def is_rate_confirmed(share: float, applied: int, violated: int) -> bool:
    return exact_tests.chance_of_at_least(violated, applied, 1 - share) <= RATE_LEVEL


class Window:
    def __init__(self, length: timedelta, baseline: str | None) -> None:
        """`baseline` names a file, which is read now, or else an experiment."""
        self.length, self.baseline = length, baseline
        self._saved = None if baseline is None else sources.from_file(baseline)
        self.experiment = None if self._saved else baseline
        self._evaluated: tuple[object, Snapshot] | None = None

    def without_baseline(self, selection: Selection) -> Selection:
        if self._saved:
            own = selection.without_run_ids.union(self._saved.run_ids)
            return replace(selection, without_run_ids=own)
        return replace(selection, without_experiments=(self.experiment,) if self.experiment else ())

    def judge(
        self, db: Store, judge: Judge, selection: Selection, rules: Sequence[Rule]
    ) -> list[RuleResult]:
        if not rules:
            return []
        plan = Plan.of(db, selection, judge)
        if not plan.run_count:
            return list(without_runs(rules, "none ended in the window").rules)
        results, baseline = evaluate(plan, rules), None
        if self.baseline is not None and any(rule.needs_baseline for rule in rules):
            before, after = self._saved or self._stored(db, judge, rules), snapshot.of(results)
            # A window that lacks some of the baseline's cases could never pass case by case.
            unpaired = not before.cases.keys() <= after.cases.keys()
            baseline = SnapshotBaseline(before, after, {}, unpaired, level_share(self.length))
        return [
            _confirmed(each.results.rule, each.result) for each in decide(results, baseline).rules
        ]

    def _stored(self, db: Store, judge: Judge, rules: Sequence[Rule]) -> Snapshot:
        name = self.experiment or ""
        own = Selection((name,))
        basis = (list(rules), runs.total(db, own), verdicts.total_checked(db, own))
        if not self._evaluated or self._evaluated[0] != basis:
            taken = sources.from_experiment(db, judge, name, rules, Selection(), None)
            self._evaluated = basis, taken
        return self._evaluated[1]


def _confirmed(rule: Rule, result: RuleResult) -> RuleResult:
    share = rule.settings.holds
    if result.verdict != "fail" or isinstance(share, str) or share == 1:
        return result
    if any(each.verdict == "fail" for each in result.comparisons):
        return result
    if is_rate_confirmed(share, result.applied, result.violated):
        return result
    return replace(result, verdict="undecided", messages=(*result.messages, "that may be chance"))

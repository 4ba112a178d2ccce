"""Runs a suite until its verdict is settled, and checks it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache, partial

from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation.repeats import Look
from crewtrace.model.case_results import SuiteReport
from crewtrace.model.overview import Overview
from crewtrace.suites import suite_check
from crewtrace.suites.auto_repeat import AutoRepeat
from crewtrace.suites.runner import Runner
from crewtrace.suites.suite import Suite
from crewtrace.suites.suite_check import SuiteProgress


@dataclass(frozen=True)
class Gate:
    """What a command holds a suite's runs to."""

    suite: Suite
    store: str | None
    baseline: str | None = None
    strict: bool = False
    is_wanted: Callable[[str], bool] | None = None  # of the baseline's cases, under -k
    unpaired: bool = False
    snapshot: Snapshot | None = None  # the baseline, if some of the checked runs may be its own

    @property
    def needs_baseline(self) -> bool:
        return any(rule.needs_baseline for rule in self.suite.all_rules)

    def check(
        self, progress: SuiteProgress, look: Look | None = None
    ) -> tuple[SuiteReport, Overview]:
        return suite_check.check_suite(progress=progress, look=look, **vars(self))


def run_and_check(
    runner: Runner,
    check: Callable[[SuiteProgress, Look | None], tuple[SuiteReport, Overview]],
    most_repeats: int | None,
    imprecise: Callable[[], Collection[str]] | None = None,
) -> tuple[SuiteReport, Overview]:
    """Run the runner's cases, and with `most_repeats` those that are unsettled again."""
    progress = runner.progress
    if not most_repeats:
        return check(runner.run(), None)
    at_look = lru_cache(maxsize=1)(partial(check, progress))  # each round has a look of its own
    auto = AutoRepeat(most_repeats, progress, runner.recordings, at_look, imprecise)
    runner.run(auto.next_round)
    return check(progress, auto.look) if progress.stopped else at_look(auto.look)

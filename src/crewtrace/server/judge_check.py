"""Checks the rules that ask a judge on a thread of their own, so that no other verdict waits."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Collection, Sequence

from crewtrace.evaluation.results import evaluate
from crewtrace.integrations.judge_client import connect
from crewtrace.judges import spend
from crewtrace.judges.daily_budget import DailyBudget, Ledger
from crewtrace.judges.session import with_judges
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.server import run_check
from crewtrace.server.background import POLL_S, BackgroundTask
from crewtrace.server.log import RecurringProblem
from crewtrace.server.rule_files import RuleFiles
from crewtrace.store.location import locate
from crewtrace.store.selection import Selection
from crewtrace.store.verdicts import RunState

_BATCH = 40


class JudgeCheck(BackgroundTask):
    def __init__(
        self,
        store: str | None,
        files: RuleFiles,
        pass_on: run_check.PassOn | None,
        has_baseline: bool,
    ) -> None:
        super().__init__(RecurringProblem("runs wait for a judge", "Judges are being asked again."))
        self._store, self._files, self._pass_on = store, files, pass_on
        self._has_baseline = has_baseline
        self._ledger = Ledger(locate(store))
        self._waiting: set[RunState] = set()
        self._lock = threading.Lock()

    def own_rules(self, rules: Sequence[Rule]) -> list[Rule]:
        """Pick the rules that ask a judge, and those that read a judge's scores."""
        usable = [rule for rule in rules if rule.decides_single_runs or self._has_baseline]
        given = {judge.score_name for rule in usable for judge in rule.judges}
        return [rule for rule in usable if rule.judges or rule.score_names & given]

    def add(self, runs: Collection[RunState]) -> None:
        with self._lock:
            self._waiting.update(runs)

    def waiting(self) -> set[RunState]:
        with self._lock:
            return set(self._waiting)

    def step(self) -> float:
        if not (due := heapq.nlargest(_BATCH, self.waiting(), key=lambda run: run.end_ns)):
            return POLL_S
        in_force = self._files.rules
        own = self.own_rules(in_force)
        for rule in own:
            if budget := rule.daily_budget:
                with spend.paid_by(DailyBudget(self._ledger, rule.name, budget)):
                    self._check(due, [rule], in_force, is_last=False)
        self._check(due, [rule for rule in own if not rule.daily_budget], in_force, is_last=True)
        with self._lock:
            self._waiting.difference_update(due)
        return 0

    def finish(self) -> None:
        self.step()

    def _check(
        self, due: list[RunState], rules: list[Rule], in_force: list[Rule], *, is_last: bool
    ) -> None:
        # No one run decides a band. The window does, from the answers that are cached here.
        if self._has_baseline and (bands := [r for r in rules if r.has_bands and r.judges]):
            runs = Selection().among(run.run_id for run in due)
            with_judges(
                self._store, connect, lambda db, judge: evaluate(Plan.of(db, runs, judge), bands)
            )
        run_check.check(self._store, due, rules, in_force, self._pass_on, is_last=is_last)

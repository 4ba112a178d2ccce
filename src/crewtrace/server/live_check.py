"""Checks each run against the rules as it ends.

The store says what is left to do, so runs are found however they came, and after any restart.
"""

from __future__ import annotations

import time
from typing import get_args

from crewtrace.model.run import Liveness, Run
from crewtrace.server import run_check
from crewtrace.server.background import POLL_S, BackgroundTask
from crewtrace.server.judge_check import JudgeCheck
from crewtrace.server.log import RecurringProblem
from crewtrace.server.rule_files import RuleFiles
from crewtrace.store import liveness, verdicts
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.runs import find
from crewtrace.store.selection import Selection
from crewtrace.store.verdicts import RunState

SETTLE_S = 0.5
ABSENT_PARENT_S = 30.0
_LOOK_EVERY_S = 0.5  # at most, while the store keeps changing
_LOOK_ANYWAY_S = 10.0  # a database server changes with no file changing here
_MOST_WAITING = 20_000
_BATCH = 1_000
_BEATING = get_args(Liveness)


class LiveCheck(BackgroundTask):
    def __init__(
        self,
        store: str | None,
        files: RuleFiles,
        unfinished_after_s: float,
        pass_on: run_check.PassOn | None,
        has_baseline: bool = False,
    ) -> None:
        super().__init__(
            RecurringProblem("runs wait to be checked", "Runs are being checked again.")
        )
        self._store = store
        self._location = locate(store)
        self._files = files
        self._unfinished_after_s = unfinished_after_s
        self._pass_on = pass_on
        self.judges = JudgeCheck(store, files, pass_on, has_baseline)
        self._due: dict[RunState, float] = {}  # newest first
        self._stamp: list[int] | None = None
        self._looked = 0.0
        self._quiet_s = _LOOK_ANYWAY_S  # from then until the next look, if no file changes
        self._started = time.monotonic()

    def introduction(self) -> list[str]:
        first, *notes = self._files.summary()
        return [f"Checking   {first}", *notes]

    def start(self) -> None:
        super().start()
        self.judges.start()

    def stop(self, deadline: float) -> bool:
        return all([super().stop(deadline), self.judges.stop(deadline)])

    def step(self) -> float:
        self._files.reload_if_changed()
        stamp, since = self._store_stamp(), time.monotonic() - self._looked
        if since >= (self._quiet_s if stamp == self._stamp else _LOOK_EVERY_S):
            self._look()
            self._stamp = stamp
        self._check_due(time.monotonic())
        return POLL_S

    def finish(self) -> None:
        self._look()
        self._check_due(time.monotonic() + SETTLE_S)

    def _store_stamp(self) -> list[int]:
        paths = (self._location.spool, self._location.database)
        return [path.stat().st_mtime_ns for path in paths if path.exists()]

    def _look(self) -> None:
        """Find the unchecked runs, and when each is due. A run that changes waits afresh."""
        with_a_judge = self.judges.waiting()
        with reading(self._store) as db:
            waiting = [r for r in verdicts.unchecked(db, _MOST_WAITING) if r not in with_a_judge]
            new = [run.run_id for run in waiting if run not in self._due]
            doubtful = verdicts.with_absent_parent(db, new) if new else set()
            beating = [r.run_id for r in waiting if r not in self._due and r.status in _BEATING]
            live = {r.run_id: r for r in find(db, Selection().among(beating))} if beating else {}
            revived = verdicts.given_up_on(db, beating) if beating else set()
            next_death_s = liveness.next_death_in_s(db) or _LOOK_ANYWAY_S
        self._quiet_s = min(max(next_death_s, _LOOK_EVERY_S), _LOOK_ANYWAY_S)

        def wait_s(run: RunState) -> float:
            if run.run_id in live:
                return self._wait_for_open_s(live[run.run_id], run.run_id in revived)
            if run.status == "incomplete":
                return self._unfinished_after_s
            if run.run_id in doubtful:
                return min(ABSENT_PARENT_S, self._unfinished_after_s)
            return SETTLE_S

        now = self._looked = time.monotonic()
        self._due = {run: self._due.get(run) or now + wait_s(run) for run in waiting}

    def _wait_for_open_s(self, run: Run, was_given_up_on: bool) -> float:
        if run.liveness == "dead":
            # While the sidecar was away, a live run had nobody to be heard by.
            patience_s = ((run.dead_ns or 0) - run.end_ns) / 1e9
            left_s = min(patience_s, self._unfinished_after_s) - (time.monotonic() - self._started)
        else:
            left_s = 0 if was_given_up_on else self._unfinished_after_s - run.idle_s
        return max(left_s, SETTLE_S)

    def _check_due(self, now: float) -> None:
        if not (due := [run for run, when in self._due.items() if when <= now][:_BATCH]):
            return
        in_force = self._files.rules
        slow = {rule.name for rule in self.judges.own_rules(in_force)}
        rules = [rule for rule in in_force if rule.name not in slow]
        runs = run_check.check(self._store, due, rules, in_force, self._pass_on, is_last=not slow)
        self.judges.add(runs if slow else ())
        for run in due:
            del self._due[run]

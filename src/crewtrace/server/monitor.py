"""Watches a moving window of runs, and tells when something begins to fail or recovers."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from crewtrace.compare import sources
from crewtrace.compare.window import Window, is_about_many_runs
from crewtrace.integrations.judge_client import connect
from crewtrace.judges.session import JudgeSession
from crewtrace.model.results import RuleResult
from crewtrace.report import notifications
from crewtrace.rules.rule import Rule
from crewtrace.server.activity import Activity, WindowFigures
from crewtrace.server.background import BackgroundTask
from crewtrace.server.log import RecurringProblem, say
from crewtrace.server.notifier import Notification, Notifier
from crewtrace.server.rule_files import RuleFiles
from crewtrace.store import failures, runs, scores, verdicts
from crewtrace.store.database import backend, reading
from crewtrace.store.location import locate
from crewtrace.store.selection import Selection
from crewtrace.text import one_line, period
from crewtrace.triage import groups
from crewtrace.triage.alerts import Alerts, Change, Look

_SHORTEST_REST_S, _LONGEST_REST_S = 1.0, 60.0
_REST_PER_WORK = 9  # folds wait while it reads, so it reads a tenth of the time at most
_HISTORY_NS, _MOST_OF_HISTORY = 30 * 86_400 * 10**9, 20_000
_LOOK_ANYWAY_S = 15.0  # runs leave the window with no file changing


@dataclass(frozen=True)
class _Seen:
    """One look at the window."""

    look: Look
    results: list[RuleResult]
    feedback: list[scores.Feedback]


class Monitor(BackgroundTask):
    def __init__(
        self,
        store: str | None,
        window: Window,
        files: RuleFiles | None,
        activity: Activity,
        notifier: Notifier | None,
        *,
        unfinished_after_s: float,
        sends_content: bool = False,
    ) -> None:
        super().__init__(
            RecurringProblem("the window is not being judged", "The window is being judged again.")
        )
        self._store, self._window, self._files = store, window, files
        self._activity, self._notifier = activity, notifier
        self._unfinished_after_ns = int(unfinished_after_s * 1e9)
        self._sends_content = sends_content
        self._length_s = window.length.total_seconds()
        self._alerts = notifier.alerts if notifier else Alerts()
        self._backend = backend(locate(store))
        self._basis: object = None
        self._looked = 0.0
        if window.experiment is not None:
            with reading(store) as db:
                sources.require_experiment(db, window.experiment)

    def introduction(self) -> list[str]:
        against = f", against {one_line(name, 200)}" if (name := self._window.baseline) else ""
        return [f"Window     {period(self._length_s)}{against}"]

    def step(self) -> float:
        started, basis = time.monotonic(), (self._backend.stamp(), self._rules)
        is_due = started - self._looked >= min(_LOOK_ANYWAY_S, self._length_s / 10)
        if is_due or basis != self._basis:
            try:
                self.look(time.time_ns())
            except Exception:
                self._activity.window = None  # or its last verdicts would stay green
                raise
            self._basis, self._looked = basis, started
        rest_s = min(_REST_PER_WORK * (time.monotonic() - started), self._length_s / 4)
        return min(max(rest_s, _SHORTEST_REST_S), _LONGEST_REST_S)

    def look(self, now_ns: int) -> None:
        rules, length_ns = self._rules, int(self._length_s * 1e9)
        seen = self._read(rules, now_ns, length_ns)
        self._activity.window = WindowFigures(
            len(seen.look.ends), tuple(seen.results), tuple(seen.feedback)
        )

        alerts = self._alerts.model_copy(deep=True)  # the notifier may be saving the old one
        alerts.keep_rules({rule.name for rule in rules})
        if seen.look.ends and not alerts.runs:
            self._read_history(alerts, now_ns)
        changes = alerts.of_groups(seen.look) + alerts.of_rules(seen.results, seen.look)
        news = [self._notification(change, seen) for change in changes]
        if self._notifier:
            if self._sends_content:
                self._notifier.content = {g.key: notifications.content(g) for g in seen.look.groups}
            self._notifier.add(alerts, news)
        self._alerts = alerts
        for each in news:
            say(each.text.replace("\n", " "))

    @property
    def _rules(self) -> Sequence[Rule]:
        return self._files.rules if self._files else ()

    def _read(self, rules: Sequence[Rule], now_ns: int, length_ns: int) -> _Seen:
        since_ns = max(now_ns - length_ns, 0)
        own = [rule for rule in rules if is_about_many_runs(rule)]
        recent = self._window.without_baseline(Selection(ended_since_ns=since_ns))
        with reading(self._store) as db:
            going = runs.going(db, recent, now_ns - self._unfinished_after_ns)
            ended = replace(recent, without_run_ids=recent.without_run_ids.union(going))
            # A session that never has a next round answers from the cache, and asks nothing.
            results = self._window.judge(db, JudgeSession(self._store, connect), ended, own)
            found = groups.find(db, ended, failures.broken_rules(db, ended))
            ends, feedback = runs.ends(db, ended), scores.feedback(db, since_ns)
            passed = verdicts.passed_rules(db, ended)
        # One run that breaks a rule on rates is no news.
        strict = frozenset(rule.name for rule in rules if not is_about_many_runs(rule))
        causes = [each for each in found.groups if each.kind != "rule" or each.subject in strict]
        return _Seen(Look(now_ns, length_ns, causes, ends, strict, passed), results, feedback)

    def _read_history(self, alerts: Alerts, now_ns: int) -> None:
        history = Selection(ended_since_ns=max(now_ns - _HISTORY_NS, 0), last=_MOST_OF_HISTORY)
        with reading(self._store) as db:
            alerts.learn(groups.find(db, history).groups, runs.ends(db, history))

    def _notification(self, change: Change, seen: _Seen) -> Notification:
        path = f"/failures?group={change.key}" if change.key else "/rules"
        length, key = period(self._length_s), ""
        if change.event in ("recovered", "fell"):
            text = notifications.of_recovery(change)
        elif change.kind == "window":
            result = next(each for each in seen.results if each.name == change.subject)
            text = notifications.of_rule(result, length)
        else:
            group = next(each for each in seen.look.groups if each.key == change.key)
            text = notifications.of_group(change, group, len(seen.look.ends), length)
            key = group.key
        return Notification(text=text, path=path, group=key)

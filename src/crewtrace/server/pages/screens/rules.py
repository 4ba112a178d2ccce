"""Reads the rules in force, and how each rule has done on the selected runs."""

from __future__ import annotations

from typing import NamedTuple

from crewtrace.evaluation.run_verdicts import limitation
from crewtrace.model.overview import Cell
from crewtrace.rules.rule import Rule
from crewtrace.server.pages.charts import Timeline
from crewtrace.server.pages.visit import View, Visit
from crewtrace.store import browsing, runs, verdict_counts, verdicts
from crewtrace.store.protocol import Store
from crewtrace.store.verdict_counts import RuleHistory


class RuleRow(NamedTuple):
    name: str
    severity: str
    place: str | None  # None for one that is not in force
    limitation: str | None
    total: Cell
    trend: list[int]  # its failures in each period
    last_failed_ns: int | None


def show(visit: Visit, db: Store) -> View:
    selection = visit.selection(db)
    timeline = Timeline.covering(*(runs.period(db, selection) or (0, 0)))
    histories = verdict_counts.over_time(db, selection, timeline.start_ns, timeline.period_ns)
    in_force = {rule.name: rule for rule in visit.activity.rules_in_force}
    rows = [
        _row(name, in_force.get(name), histories.get(name), timeline)
        for name in in_force | histories
    ]
    rows.sort(key=lambda row: (-row.total.violated, -row.total.undecided, row.name))
    values = {
        "in_force": [row for row in rows if row.place],
        "others": [row for row in rows if not row.place],
        "rejected": visit.activity.rejected_edit,
        "window": visit.activity.window,
        "total": runs.total(db, selection),
        "awaited": verdicts.awaited(db, selection) if in_force else 0,
        "choices": browsing.choices(db),
    }
    return View("rule_list.html", values)


def _row(name: str, rule: Rule | None, history: RuleHistory | None, timeline: Timeline) -> RuleRow:
    severity, periods, last_failed_ns = history or RuleHistory("error", {}, None)
    return RuleRow(
        name=name,
        severity=rule.settings.severity if rule and not history else severity,
        place=rule.place if rule else None,
        limitation=limitation(rule) if rule else None,
        total=Cell.total(periods.values()),
        trend=[periods.get(number, Cell()).violated for number in range(timeline.periods)],
        last_failed_ns=last_failed_ns,
    )

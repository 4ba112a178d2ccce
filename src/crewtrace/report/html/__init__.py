"""Renders a check's report as a self-contained HTML page."""

from __future__ import annotations

from dataclasses import replace

from crewtrace.model.case_results import SuiteReport
from crewtrace.model.overview import Overview
from crewtrace.model.results import Report
from crewtrace.report import cases, phrases
from crewtrace.report.html import case_list, charts, failing_runs, standings, summary
from crewtrace.report.html.grid import grid
from crewtrace.report.html.labels import Labels
from crewtrace.report.html.packing import packed
from crewtrace.report.html.page import page

__all__ = ["render"]


def render(report: Report, overview: Overview, store: str | None) -> str:
    """Render a check's page. `store` is as the user gave it, for the commands that it shows."""
    if isinstance(report, SuiteReport):
        report = replace(report, messages=(*report.messages, *cases.notes(report)))
    rules = phrases.worst_first(report)
    runs = failing_runs.drawn(rules, store)
    by_rule = standings.standings(rules, overview)
    listed, case_numbers = case_list.case_list(report, rules, overview, by_rule, runs, store)
    return page(
        "report.html",
        report=report,
        store=store,
        rules=rules,
        headline=summary.headline(report),
        tiles=summary.tiles(report, overview),
        grid=grid(report, rules, by_rule, case_numbers),
        histories={name: standings.by_history(own) for name, own in by_rule.items()},
        charts=charts.charts(report, overview),
        runs=runs,
        case_data=packed(listed),
        case_numbers=case_numbers,
        case_label=Labels(case_numbers),
        cases_in_turn=failing_runs.cases_in_turn,
        place=case_list.place,
    )

"""Lays out the grid of every rule against every case."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from crewtrace.model.case_results import SuiteReport
from crewtrace.model.overview import Cell, Overview
from crewtrace.model.results import Report, RuleResult, Violation
from crewtrace.report import phrases
from crewtrace.text import count

MOST_RULES = 60
MOST_CASES = 120
_EXPECTED = "every case does what it expects"
_CASES_IN_VIEW = 32  # more need scrolling, so the failing ones come first

Anchors = Mapping[tuple[str, str | None], str]  # by run and span, for the runs that are drawn


class Square(NamedTuple):
    state: str  # pass, fail, undecided or untriggered
    text: str
    violated: int = 0  # when only some of the case's runs broke the rule
    change: str = ""  # broken or fixed
    anchor: str | None = None


class GridRow(NamedTuple):
    name: str
    verdict: str
    number: int  # of the rule in the report's list, or of the worst of those that it stands for
    squares: list[Square]


class Grid(NamedTuple):
    cases: list[str]
    rows: list[GridRow]
    cases_left_out: int
    failing_left_out: int
    rules_left_out: int


def grid(report: Report, rules: Sequence[RuleResult], overview: Overview, anchors: Anchors) -> Grid:
    """Lay out `rules`, which are the report's, worst first."""
    groups = _groups(report, rules)
    cells = {name: _merged(own, overview) for name, own in groups.items()}
    every = [(case, cell) for own in cells.values() for case, cell in own.items()]
    failing = Counter(case for case, cell in every if cell.violated)
    doubted = {case for case, cell in every if cell.undecided}
    broken = {case for rule in rules for case in rule.broken_cases}
    cases = sorted(set(overview.candidate).union(*cells.values()), key=_natural)
    if len(cases) > _CASES_IN_VIEW:
        cases.sort(key=lambda case: (case not in broken, -failing[case], case not in doubted))
    shown, rest = cases[:MOST_CASES], cases[MOST_CASES:]
    numbers = {rule.name: number for number, rule in enumerate(rules, start=1)}
    rows = [
        GridRow(
            name,
            phrases.shown_verdict(own[0]),
            numbers[own[0].name],
            list(_squares(own, cells[name], shown, anchors)),
        )
        for name, own in list(groups.items())[:MOST_RULES]
    ]
    left_out = sum(map(len, list(groups.values())[MOST_RULES:]))
    return Grid(shown, rows, len(rest), len(failing.keys() & rest), left_out)


def _groups(report: Report, rules: Sequence[RuleResult]) -> dict[str, list[RuleResult]]:
    """Put every case's `expect` in one row, where a row for each would make a diagonal."""
    cases = report.cases if isinstance(report, SuiteReport) else ()
    own = {name for case in cases for name in case.rules}
    groups = defaultdict(list)
    for rule in rules:
        is_merged = rule.name in own and phrases.shown_verdict(rule) != "warn"
        groups[_EXPECTED if is_merged else rule.name].append(rule)
    return groups


def _merged(rules: Sequence[RuleResult], overview: Overview) -> dict[str, Cell]:
    merged: dict[str, Cell] = {}
    for rule in rules:
        for case, cell in overview.cells.get(rule.name, {}).items():
            merged[case] = Cell(*map(max, cell, merged.get(case, cell)))
    return merged


def _squares(
    rules: Sequence[RuleResult], cells: Mapping[str, Cell], cases: Sequence[str], anchors: Anchors
) -> Iterator[Square]:
    changes = {case: "fixed" for rule in rules for case in rule.fixed_cases}
    changes |= {case: "broken" for rule in rules for case in rule.broken_cases}
    failures = _links([each for rule in rules for each in rule.violations], anchors)
    doubts = _links([each for rule in rules for each in rule.doubts], anchors)
    for case in cases:
        cell, change = cells.get(case, Cell()), changes.get(case, "")
        runs = count(cell.applied, "run")
        if cell.verdict == "fail":
            some = cell.violated if cell.violated < cell.applied else 0
            text = f"broken in {cell.violated:,} of {runs}"
            yield Square("fail", text, some, change, failures.get(case))
        elif cell.verdict == "undecided":
            text = f"undecided in {cell.undecided:,} of {runs}"
            yield Square("undecided", text, anchor=doubts.get(case))
        elif cell.verdict == "pass":
            yield Square("pass", f"held in {runs}", change=change)
        else:
            yield Square("untriggered", "did not apply")


def _links(violations: Sequence[Violation], anchors: Anchors) -> dict[str, str]:
    return {
        each.case or "": anchor
        for each in reversed(violations)
        if (anchor := anchors.get((each.run_id, each.span_id)))
    }


def _natural(case: str) -> tuple[str, str]:
    """Give a sort key that puts day-2 before day-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), case.casefold()), case

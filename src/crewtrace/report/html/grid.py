"""Lays out the grid of every rule against every case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from crewtrace.model.case_results import SuiteReport
from crewtrace.model.overview import Cell
from crewtrace.model.results import Report, RuleResult
from crewtrace.report import phrases
from crewtrace.report.html.case_list import natural
from crewtrace.report.html.labels import Labels
from crewtrace.report.html.standings import Standing, Standings, Tag, outcome

MOST_RULES = 60
MOST_CASES = 120
_EXPECTED = "every case does what it expects"
_CASES_IN_VIEW = 32  # more need scrolling, so the failing ones come first

_LONGEST_RULE = 60


class Square(NamedTuple):
    state: str  # pass, fail, undecided or untriggered
    text: str
    violated: int = 0  # when only some of the case's runs broke the rule
    tags: tuple[Tag, ...] = ()
    anchor: str | None = None


class GridRow(NamedTuple):
    name: str
    label: str
    verdict: str
    number: int  # of the rule in the report's list, or of the worst of those that it stands for
    squares: list[Square]


class Grid(NamedTuple):
    cases: list[str]
    rows: list[GridRow]
    cases_left_out: int
    failing_left_out: int
    rules_left_out: int
    kinds: set[str]  # of the squares' tags, for the legend


def grid(
    report: Report, rules: Sequence[RuleResult], standings: Standings, numbers: Mapping[str, int]
) -> Grid:
    """Lay out `rules`, which are the report's, worst first. So are the cases in `numbers`."""
    groups = _groups(report, rules)
    cases = sorted(numbers, key=natural) if len(numbers) <= _CASES_IN_VIEW else list(numbers)
    shown, rest = cases[:MOST_CASES], cases[MOST_CASES:]
    failing = {
        case for own in standings.values() for case, each in own.items() if each.cell.violated
    }
    rule_numbers = {rule.name: number for number, rule in enumerate(rules, start=1)}
    label = Labels(groups)
    rows = []
    for name, own in list(groups.items())[:MOST_RULES]:
        by_rule = {rule_numbers[rule.name]: standings[rule.name] for rule in own}
        squares = [_square(case, numbers[case], by_rule) for case in shown]
        verdict = phrases.shown_verdict(own[0])
        rows.append(GridRow(name, label(name, _LONGEST_RULE), verdict, min(by_rule), squares))
    left_out = sum(map(len, list(groups.values())[MOST_RULES:]))
    kinds = {tag.kind for row in rows for square in row.squares for tag in square.tags}
    return Grid(shown, rows, len(rest), len(failing.intersection(rest)), left_out, kinds)


def _groups(report: Report, rules: Sequence[RuleResult]) -> dict[str, list[RuleResult]]:
    """Put every case's `expect` in one row, where a row for each would make a diagonal."""
    cases = report.cases if isinstance(report, SuiteReport) else ()
    own = {name for case in cases for name in case.rules}
    groups = defaultdict(list)
    for rule in rules:
        is_merged = rule.name in own and phrases.shown_verdict(rule) != "warn"
        groups[_EXPECTED if is_merged else rule.name].append(rule)
    return groups


def _square(case: str, number: int, by_rule: Mapping[int, Mapping[str, Standing]]) -> Square:
    """Draw the worst result of a row's rules in one case. It links to that rule in the case."""
    found = [(rule, own[case]) for rule, own in by_rule.items() if case in own]
    if not found:
        return Square(*outcome(Cell()))
    rule, each = max(
        found,
        key=lambda pair: (pair[1].cell.violated, pair[1].cell.undecided, pair[1].cell.applied),
    )
    cell = each.cell
    text = ", ".join([outcome(cell).text, *(tag.text for tag in each.tags)])
    some = cell.violated if cell.violated < cell.applied else 0
    anchor = f"case-{number}-{rule}" if cell.violated or cell.undecided else None
    return Square(cell.verdict, text, some, each.tags, anchor)

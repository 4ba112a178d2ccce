"""Every rule against every case."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from crewtrace.evaluation.overview import Overview, Tally
from crewtrace.model.results import RuleResult, Violation
from crewtrace.text import count

MOST_RULES = 60
MOST_CASES = 120
_CASES_IN_VIEW = 32  # more need scrolling, so the failing ones come first

Anchors = Mapping[tuple[str, str | None], str]  # by run and span, for the runs that are drawn


class Cell(NamedTuple):
    state: str  # pass, fail, undecided or untriggered
    text: str
    violated: int = 0  # when only some of the case's runs broke the rule
    change: str = ""  # broken or fixed
    anchor: str | None = None


class Grid(NamedTuple):
    cases: list[str]
    rows: list[tuple[RuleResult, list[Cell]]]
    cases_left_out: int
    failing_left_out: int
    rules_left_out: int


def grid(rules: Sequence[RuleResult], overview: Overview, anchors: Anchors) -> Grid:
    """`rules` come worst first."""
    tallies = [_tallies(rule, overview.tallies.get(rule.name, {})) for rule in rules]
    failing = Counter(case for own in tallies for case, tally in own.items() if tally.violated)
    doubted = {case for own in tallies for case, tally in own.items() if tally.undecided}
    broken = {case for rule in rules for case in rule.broken_cases}
    cases = sorted(set(overview.candidate).union(*tallies), key=_natural)
    if len(cases) > _CASES_IN_VIEW:
        cases.sort(key=lambda case: (case not in broken, -failing[case], case not in doubted))
    shown, rest = cases[:MOST_CASES], cases[MOST_CASES:]
    rows = [
        (rule, list(_cells(rule, own, shown, anchors)))
        for rule, own in zip(rules[:MOST_RULES], tallies, strict=False)
    ]
    return Grid(shown, rows, len(rest), len(failing.keys() & rest), len(rules) - len(rows))


def _tallies(rule: RuleResult, tallies: Mapping[str, Tally]) -> dict[str, Tally]:
    """A comparison breaks runs, or leaves them open, after the rule's own query has counted."""
    broken: dict[str, set[str]] = defaultdict(set)
    for violation in rule.violations:
        broken[violation.case or ""].add(violation.run_id)
    all_open = rule.undecided == rule.applied - rule.violated
    found = {}
    for case, tally in tallies.items():
        violated = max(tally.violated, len(broken[case]))
        undecided = tally.applied - violated if all_open else tally.undecided
        found[case] = Tally(tally.applied, violated, undecided)
    return found


def _cells(
    rule: RuleResult, tallies: Mapping[str, Tally], cases: Sequence[str], anchors: Anchors
) -> Iterator[Cell]:
    changes = dict.fromkeys(rule.fixed_cases, "fixed") | dict.fromkeys(rule.broken_cases, "broken")
    failures, doubts = _links(rule.violations, anchors), _links(rule.doubts, anchors)
    for case in cases:
        applied, violated, undecided = tallies.get(case, (0, 0, 0))
        runs, change = count(applied, "run"), changes.get(case, "")
        if violated:
            some = violated if violated < applied else 0
            yield Cell(
                "fail", f"broken in {violated:,} of {runs}", some, change, failures.get(case)
            )
        elif undecided:
            text = f"undecided in {undecided:,} of {runs}"
            yield Cell("undecided", text, anchor=doubts.get(case))
        elif applied:
            yield Cell("pass", f"held in {runs}", change=change)
        else:
            yield Cell("untriggered", "did not apply")


def _links(violations: Sequence[Violation], anchors: Anchors) -> dict[str, str]:
    return {
        each.case or "": anchor
        for each in reversed(violations)
        if (anchor := anchors.get((each.run_id, each.span_id)))
    }


def _natural(case: str) -> tuple[str, str]:
    """day-2 before day-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), case.casefold()), case

"""Describes each rule's result in each case, and how that stands to the baseline's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from crewtrace.model.overview import NO_CASE, Cell, Overview
from crewtrace.model.results import RuleResult
from crewtrace.report.html.side_by_side import figure
from crewtrace.text import count


class Tag(NamedTuple):
    text: str
    kind: str  # its class in the CSS, and the filter that finds it


NEWLY_BROKEN = Tag("newly broken", "worse")
MORE_OFTEN = Tag("fails more often", "worse")
PAST_BAND = Tag("past the band", "worse")
ALWAYS_FAILING = Tag("always failing", "known")
FAILED_BEFORE = Tag("failed before too", "known")
LESS_OFTEN = Tag("fails less often", "known")
FIXED = Tag("fixed", "fixed")
TOLERATED = Tag("tolerated", "tolerated")
WARNING = Tag("only warns", "tolerated")
HISTORIES = (NEWLY_BROKEN, MORE_OFTEN, PAST_BAND, ALWAYS_FAILING, FAILED_BEFORE, LESS_OFTEN, FIXED)


class Outcome(NamedTuple):
    verdict: str  # "" for a figure, or for a result that is not known
    text: str


class Standing(NamedTuple):
    cell: Cell
    now: Outcome
    before: Outcome
    history: Tag | None = None
    excuse: Tag | None = None  # why the failure blocks nothing

    @property
    def tags(self) -> tuple[Tag, ...]:
        return tuple(filter(None, (self.history, self.excuse)))


Standings = Mapping[str, Mapping[str, Standing]]  # by rule, then case
_NOT_KEPT = Outcome("", "no result kept")


def standings(rules: Sequence[RuleResult], overview: Overview) -> Standings:
    """Describe every checked case in which a rule applied, now or in the baseline."""
    return {rule.name: _of_rule(rule, overview) for rule in rules}


def by_history(of_rule: Mapping[str, Standing]) -> list[tuple[Tag, list[str]]]:
    """Group a rule's cases by what became of them since the baseline, worst first."""
    cases = defaultdict(list)
    for case, standing in of_rule.items():
        cases[standing.history].append(case)
    return [(tag, cases[tag]) for tag in HISTORIES if tag in cases]


@lru_cache(maxsize=1024)
def outcome(cell: Cell) -> Outcome:
    runs = count(cell.applied, "run")
    texts = {
        "fail": f"broken in {cell.violated:,} of {runs}",
        "undecided": f"undecided in {cell.undecided:,} of {runs}",
        "pass": f"held in {runs}",
        "untriggered": "did not apply",
    }
    return Outcome(cell.verdict, texts[cell.verdict])


def _of_rule(rule: RuleResult, overview: Overview) -> dict[str, Standing]:
    cells, earlier = overview.cells.get(rule.name, {}), overview.baseline_cells.get(rule.name, {})
    lapsed = (case for case, cell in earlier.items() if cell.applied and case in overview.candidate)
    broken, fixed = set(rule.broken_cases), set(rule.fixed_cases)
    past_band, figures = overview.past_band.get(rule.name, ()), _band_figures(rule)
    excuse = WARNING if rule.severity == "warn" else TOLERATED if rule.verdict == "pass" else None
    found = {}
    for case in dict.fromkeys([*cells, *lapsed]):
        cell, old = cells.get(case, Cell()), earlier.get(case)
        now, before = outcome(cell), _NOT_KEPT if old is None else outcome(old)
        if cell.undecided and not rule.doubts:  # a misspelt name makes the baseline's pass as empty
            before = before._replace(verdict="") if before.verdict == "pass" else before
        if case in figures:
            then, latest = map(", ".join, zip(*figures[case], strict=True))
            now = now._replace(text=f"{now.text}; {latest}")
            before = Outcome(before.verdict, then if old is None else f"{before.text}; {then}")
        history = None
        if case in past_band:
            history = PAST_BAND
        elif old is not None and case != NO_CASE:  # runs with no case are not the same inputs
            history = _history(cell, old, case in broken, case in fixed)
        found[case] = Standing(cell, now, before, history, excuse if cell.violated else None)
    return found


def _history(cell: Cell, old: Cell, is_broken: bool, is_fixed: bool) -> Tag | None:
    if not cell.violated:
        return FIXED if is_fixed and cell.verdict == "pass" else None
    if not old.violated:
        return NEWLY_BROKEN if is_broken or not old.applied else None
    if is_broken or is_fixed:
        return MORE_OFTEN if is_broken else LESS_OFTEN
    is_always = all(each.violated == each.applied for each in (old, cell))
    return ALWAYS_FAILING if is_always else FAILED_BEFORE


def _band_figures(rule: RuleResult) -> dict[str | None, list[tuple[str, str]]]:
    """Word each case's figures under the rule's bands: the baseline's, then the candidate's."""
    figures = defaultdict(list)
    for comparison in rule.comparisons:
        key = comparison.measure
        for each in comparison.cases:
            before, after = figure(key, each.baseline), figure(key, each.candidate)
            figures[each.case].append((f"{key} {before}", f"{key} {after}"))
    return figures

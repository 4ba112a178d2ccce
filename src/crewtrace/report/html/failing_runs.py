"""Chooses the failing runs that a report has room to draw, and draws their waterfalls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, zip_longest

from markupsafe import Markup

from crewtrace.model.results import RuleResult, Violation
from crewtrace.model.run import RunDetails
from crewtrace.report.html.page import fragment
from crewtrace.report.html.waterfall import Mark, waterfall
from crewtrace.store import runs
from crewtrace.store.database import NoStore, reading
from crewtrace.store.run_tree import RunTree, load_trees
from crewtrace.store.selection import Selection

MOST_RUNS = 100
MOST_SPANS = 5_000  # no further run is read from the store after this many
MOST_CHARACTERS = 3_000_000  # nor drawn after this much HTML


@dataclass
class Drawn:
    waterfalls: list[Markup] = field(default_factory=list)
    anchors: dict[tuple[str, str | None], str] = field(default_factory=dict)  # by run and span
    run_anchors: dict[str, str] = field(default_factory=dict)
    left_out: int = 0  # failing runs that are not drawn


def drawn(rules: Sequence[RuleResult], store: str | None) -> Drawn:
    """Draw the waterfalls of as many failing runs as fit. `rules` come worst first."""
    marks = _marks_by_run(rules)
    result = Drawn()
    size = 0
    for tree in _trees(list(marks)[:MOST_RUNS], store):
        if size > MOST_CHARACTERS:
            break
        run_id = tree.run.run_id
        own = marks.pop(run_id)
        view = waterfall(tree, own, store, f"run-{len(result.waterfalls) + 1}")
        html = fragment("waterfall.html", view=view, is_open=not result.waterfalls)
        result.waterfalls.append(html)
        result.run_anchors[run_id] = view.anchor
        result.anchors |= {(run_id, m.violation.span_id): view.anchor_of(m) for m in own}
        size += len(html)
    result.left_out = len(marks)
    return result


def _marks_by_run(rules: Sequence[RuleResult]) -> dict[str, list[Mark]]:
    """Group marks by run. Rules take turns, so that one with many failures crowds out no other."""
    binding = [_telling_first(rule) for rule in rules if rule.verdict != "pass"]
    tolerated = [_telling_first(rule) for rule in rules if rule.verdict == "pass"]
    turns = chain.from_iterable(chain(zip_longest(*binding), zip_longest(*tolerated)))
    marks: dict[str, list[Mark]] = {each.run_id: [] for each in turns if each}
    for rule in rules:
        for violation in rule.violations:
            marks[violation.run_id].append(Mark(rule.name, violation))
    for rule in rules:
        for doubt in rule.doubts:
            if doubt.run_id in marks:
                marks[doubt.run_id].append(Mark(rule.name, doubt, "undecided"))
    return marks


def cases_in_turn(violations: Iterable[Violation]) -> list[Violation]:
    """Order violations so that each case comes once before any comes twice."""
    turns: dict[str | None, Iterator[int]] = defaultdict(count)
    return sorted(violations, key=lambda each: next(turns[each.case]))


def _telling_first(rule: RuleResult) -> list[Violation]:
    """Order one violation a run. The rule already lists its newly broken cases first."""
    one_a_run = {each.run_id: each for each in rule.violations}
    # Undecided runs mostly share a reason, and one run shows it.
    doubts = {doubt.message: doubt for doubt in rule.doubts if rule.verdict != "pass"}
    return [*cases_in_turn(one_a_run.values()), *doubts.values()]


def _trees(run_ids: list[str], store: str | None) -> list[RunTree]:
    """Load the runs' trees, without any that were deleted since the check."""
    if not run_ids:
        return []
    try:
        with reading(store) as db:
            found = runs.details(db, Selection().among(run_ids))
            found.sort(key=lambda run: run_ids.index(run.run_id))
            return load_trees(db, list(_affordable(found)), messages=True)
    except NoStore:
        return []


def _affordable(found: Sequence[RunDetails]) -> Iterator[RunDetails]:
    spans = 0
    for run in found:
        if spans < MOST_SPANS:
            spans += run.spans
            yield run

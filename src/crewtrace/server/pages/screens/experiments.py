"""Reads the list of experiments, and sets the chosen ones side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from starlette.exceptions import HTTPException

from crewtrace.compare import changes, intervals, snapshot
from crewtrace.compare.intervals import Shift
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation import measures
from crewtrace.evaluation.results import evaluate
from crewtrace.model.overview import Cell, Cells
from crewtrace.report.html.case_list import natural
from crewtrace.report.html.side_by_side import FIGURE_TITLES, figure
from crewtrace.rules.plan import Plan
from crewtrace.server.pages.visit import View, Visit
from crewtrace.store import figures, runs, verdict_counts
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.text import one_line

LETTERS = "ABCDEF"
MOST_RUNS = 2000  # of each experiment, the newest
PAGE_SIZE, CASES_A_PAGE = 50, 25
_LONGEST_OUTPUT = 3000


class FigureRow(NamedTuple):
    title: str
    means: list[str]
    shifts: list[Shift | None]  # from the first experiment


def show(visit: Visit, db: Store) -> View:
    page = visit.number("page")
    names = list(dict.fromkeys(value for name, value in visit.pairs if name == "name"))
    if len(names) > len(LETTERS):
        raise HTTPException(400, f"Choose at most {len(LETTERS)} experiments.")
    if len(names) > 1:
        return _compared(visit, db, names, page)
    skipped = (page - 1) * PAGE_SIZE
    found = figures.by(
        db, Selection(), "experiment", None, PAGE_SIZE + 1, skipped, newest_first=True
    )
    rows = list(found.items())[:PAGE_SIZE]
    values = {"rows": rows, "names": names, "page": page, "has_more": len(found) > PAGE_SIZE}
    return View("experiments.html", values)


def _compared(visit: Visit, db: Store, names: list[str], page: int) -> View:
    """Compare with the baseline: the one that is named so, or else the oldest."""
    began = {}
    for name in names:
        if not (period := runs.period(db, Selection(experiments=(name,)))):
            raise HTTPException(404, f"There is no experiment '{one_line(name)}' in the store.")
        began[name] = period.first_ns
    names.sort(key=lambda name: (name != visit.given.get("baseline"), began[name]))
    selections = [Selection(experiments=(name,), last=MOST_RUNS) for name in names]
    sides = [
        snapshot.of(evaluate(Plan.of(db, each), [], measures=measures.standard))
        for each in selections
    ]
    cells = [verdict_counts.by_case(db, each) for each in selections]
    rules = sorted({rule for own in cells for rule in own})
    cases = sorted({case for side in sides for case in side.cases}, key=natural)
    differing = {case for case in cases if _differs(case, rules, cells)}
    cases.sort(key=lambda case: case not in differing)
    shown = cases[(page - 1) * CASES_A_PAGE : page * CASES_A_PAGE]

    newest = [{c: side.cases[c].runs[-1] for c in shown if c in side.cases} for side in sides]
    wanted = Selection().among(run_id for own in newest for run_id in own.values())
    outputs = {run.run_id: run for run in runs.details(db, wanted, _LONGEST_OUTPUT)}
    values = {
        "names": names,
        "letters": LETTERS,
        "run_counts": [len(side.run_ids) for side in sides],
        "most_runs": MOST_RUNS,
        "figures": [row for key in FIGURE_TITLES if (row := _figure_row(key, sides))],
        "rules": {
            rule: [Cell.total(own.get(rule, {}).values()) for own in cells] for rule in rules
        },
        "cells": cells,
        "cases": shown,
        "differing": len(differing),
        "outputs": {case: [outputs.get(own.get(case, "")) for own in newest] for case in shown},
        "longest": _LONGEST_OUTPUT,
        "changes": [changes.between(sides[0].profile, side.profile) for side in sides[1:]],
        "page": page,
        "has_more": len(cases) > page * CASES_A_PAGE,
    }
    return View("experiment_comparison.html", values)


def _figure_row(key: str, sides: Sequence[Snapshot]) -> FigureRow | None:
    samples = [intervals.samples(side, key) for side in sides]
    if not any(samples):
        return None
    return FigureRow(
        FIGURE_TITLES[key],
        [figure(key, intervals.mean(own)) for own in samples],
        [None, *(intervals.shift(samples[0], own) for own in samples[1:])],
    )


def _differs(case: str, rules: Sequence[str], cells: Sequence[Cells]) -> bool:
    judged = (
        {own[rule][case].verdict for own in cells if case in own.get(rule, ())} for rule in rules
    )
    return any(len(verdicts) > 1 for verdicts in judged)

"""Loads baselines from files or experiments, and chooses the candidate runs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crewtrace.compare import baseline_file, snapshot
from crewtrace.compare.snapshot import Snapshot
from crewtrace.errors import CrewtraceError
from crewtrace.evaluation import measures
from crewtrace.evaluation.results import evaluate
from crewtrace.judges.batch import Connect
from crewtrace.judges.session import with_judges
from crewtrace.rules import names
from crewtrace.rules.judge_question import Judge
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store import runs
from crewtrace.store.database import NoStore
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.text import listing, one_line


def newest_experiment(db: Store, selection: Selection) -> Selection:
    """Narrow to the newest run's experiment, unless an experiment or run is named.

    That is how a mended crew turns green. A variant is not the crew, so it is passed over.
    """
    if selection.experiments or selection.runs:
        return selection
    for run in runs.find(db, replace(selection.as_written(), last=1)):
        newest = run.experiment
        return replace(selection, experiments=(newest,) if newest else (), unlabelled=not newest)
    return selection


def load(
    name: str,
    store: str | Path | None,
    rules: Sequence[Rule],
    selection: Selection,
    connect: Connect,
) -> Snapshot:
    """Load a baseline's chosen cases and crews, from a file (with no store) or an experiment."""
    if saved := from_file(name):
        return chosen(saved, selection)

    def stored(db: Store, judge: Judge) -> Snapshot:
        require_experiment(db, name)
        return from_experiment(db, judge, name, rules, selection, measures.standard)

    try:
        return with_judges(store, connect, stored)
    except NoStore:
        refuse_missing_file(name)
        raise


def of_runs(
    selection: Selection, store: str | Path | None, rules: Sequence[Rule], connect: Connect
) -> Snapshot:
    def stored(db: Store, judge: Judge) -> Snapshot:
        plan = Plan.of(db, selection, judge)
        return snapshot.of(evaluate(plan, rules, measures=measures.standard))

    return with_judges(store, connect, stored)


def from_file(name: str) -> Snapshot | None:
    path = os.path.expanduser(name)  # noqa: PTH111 (Path's own raises on names that are no paths)
    return baseline_file.read(Path(path)) if os.path.isfile(path) else None  # noqa: PTH113


def chosen(saved: Snapshot, selection: Selection) -> Snapshot:
    return saved.only(lambda case: case in selection.cases or not selection.cases, selection.crews)


def from_experiment(
    db: Store,
    judge: Judge,
    name: str,
    rules: Sequence[Rule],
    selection: Selection,
    taken: measures.Measures | None,
) -> Snapshot:
    alike = Selection((name,), selection.cases, selection.crews, metadata=selection.metadata)
    plan = Plan.of(db, alike, judge)
    return snapshot.of(evaluate(plan, rules, measures=taken))


def require_experiment(db: Store, name: str) -> None:
    known = runs.labels(db, "experiment")
    if name in known:
        return
    refuse_missing_file(name)
    nearest = names.closest_name(name, known)
    stored = f"The store has: {listing([one_line(each) for each in known]) or 'none'}."
    advice = f"Did you mean '{one_line(nearest)}'?" if nearest else stored
    raise CrewtraceError(f"'{one_line(name)}' names no file and no stored experiment. {advice}")


def refuse_missing_file(name: str) -> None:
    """Raise if the name looks like a path. Try experiments first: fix/urls may be a branch."""
    if name.lower().endswith(".json") or "/" in name or os.sep in name:
        raise CrewtraceError(
            f"there is no baseline file {one_line(name, 300)}, and no experiment of that name. "
            "`crewtrace baseline save -o FILE` writes one."
        )

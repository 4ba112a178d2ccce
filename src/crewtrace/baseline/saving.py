"""Freeze stored runs as a baseline file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crewtrace.baseline import file, sources
from crewtrace.baseline.snapshot import STANDARD, Evaluated
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store.database import NoStore, reading
from crewtrace.store.selection import Selection
from crewtrace.text import count, one_line


class NothingToSave(Exception):
    """No stored run matches. Any file of that name is left as it was."""


@dataclass(frozen=True)
class Saved:
    selection: str
    runs: int
    cases: int
    warnings: tuple[str, ...]


def save(
    rules: Sequence[Rule],
    store: str | Path | None,
    selection: Selection,
    path: Path,
    *,
    every_experiment: bool = False,
) -> Saved:
    try:
        with reading(store) as db:
            if not every_experiment:
                selection = sources.newest_experiment(db, selection)
            plan = Plan(db, selection)
            if not plan.run_count:
                raise NothingToSave(
                    f"nothing matches: {selection.describe()}. "
                    "`crewtrace runs` lists what is stored"
                )
            evaluated = Evaluated(plan, rules, STANDARD)
            snapshot, warnings = evaluated.snapshot(), tuple(_warnings(evaluated))
    except NoStore as error:
        raise NothingToSave(str(error)) from None
    file.write(snapshot, path)
    return Saved(selection.describe(), plan.run_count, len(snapshot.cases), warnings)


def _warnings(evaluated: Evaluated) -> Iterator[str]:
    evaluation = evaluated.evaluation
    for condition, problem in {
        "status = 'incomplete'": "incomplete (killed, still going, or missing spans), "
        "so their figures are unknown",
        "status = 'error'": "ended in an error, so they may have spent less than a good run",
        "status != 'incomplete' AND NOT usage_complete": "missing token usage, "
        "so tokens and cost cannot be compared with them",
    }.items():
        if runs := len(evaluation.runs.where(condition).rows()):
            yield f"{runs:,} of {count(evaluation.plan.run_count, 'run')} {problem}"
    for each in evaluated.rules:
        name = one_line(each.rule.name, 50)
        if undecided := evaluation.counts(each)[2]:
            yield f"'{name}' is undecided in {count(undecided, 'run')}. `crewtrace check` says why"
        for typo in each.name_check.typos.values():
            yield f"'{name}': {typo}"

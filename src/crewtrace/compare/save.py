"""Freeze stored runs as a baseline file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crewtrace.compare import baseline_file, single_cases, sources
from crewtrace.compare.snapshot import STANDARD, Evaluated, Snapshot
from crewtrace.judges.session import with_judges
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store.database import Database, NoStore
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


def save_baseline(
    rules: Sequence[Rule],
    store: str | Path | None,
    selection: Selection,
    path: Path,
    *,
    every_experiment: bool = False,
) -> Saved:
    def freeze(db: Database) -> tuple[Snapshot, Saved]:
        chosen = selection if every_experiment else sources.newest_experiment(db, selection)
        plan = Plan(db, chosen)
        if not plan.run_count:
            raise NothingToSave(
                f"nothing matches: {chosen.describe()}. `crewtrace runs` lists what is stored"
            )
        compared = [rule for rule in rules if not single_cases.stands_alone(rule)]
        evaluated = Evaluated(plan, compared, STANDARD, with_scores=True)
        snapshot, warnings = evaluated.snapshot(), tuple(_warnings(evaluated))
        return snapshot, Saved(chosen.describe(), plan.run_count, len(snapshot.cases), warnings)

    try:
        snapshot, saved = with_judges(store, freeze)
    except NoStore as error:
        raise NothingToSave(str(error)) from None
    baseline_file.write(snapshot, path)
    return saved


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
    for each, counts in zip(evaluated.rules, evaluation.counts(evaluated.rules), strict=True):
        name = one_line(each.rule.name, 50)
        if undecided := counts.undecided:
            yield f"'{name}' is undecided in {count(undecided, 'run')}. `crewtrace check` says why"
        for typo in each.name_check.typos.values():
            yield f"'{name}': {typo}"

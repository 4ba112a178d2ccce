"""Saves stored runs as a baseline file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crewtrace.compare import baseline_file, precision, snapshot, sources
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation import measures, notices
from crewtrace.evaluation.results import Results, evaluate
from crewtrace.judges.batch import Connect
from crewtrace.judges.session import with_judges
from crewtrace.rules.judge_question import Judge
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store.database import NoStore
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.text import count, one_line


class NothingToSave(Exception):
    """The error for a selection that matches no run. An existing file is left as it was."""


@dataclass(frozen=True)
class Saved:
    selection: str
    runs: int
    cases: int
    warnings: tuple[str, ...]
    precision: tuple[str, ...]  # sentences on the noise, and on what the suite can detect
    imprecise_cases: frozenset[str]


def save_baseline(
    rules: Sequence[Rule],
    store: str | Path | None,
    selection: Selection,
    path: Path | None,
    connect: Connect,
    *,
    every_experiment: bool = False,
) -> Saved:
    """Save the selected runs. With no `path`, only say what would be saved."""

    def freeze(db: Store, judge: Judge) -> tuple[Snapshot, Saved]:
        chosen = selection if every_experiment else sources.newest_experiment(db, selection)
        plan = Plan.of(db, chosen, judge)
        if not plan.run_count:
            raise NothingToSave(
                f"nothing matches: {chosen.describe()}. `crewtrace runs` lists what is stored"
            )
        results = evaluate(plan, rules, measures=measures.standard_and_scores)
        frozen = snapshot.of(results)
        return frozen, Saved(
            chosen.describe(),
            plan.run_count,
            len(frozen.cases),
            tuple(_warnings(results)),
            tuple(precision.sentences(frozen, results)),
            precision.imprecise_cases(frozen, results),
        )

    try:
        frozen, saved = with_judges(store, connect, freeze)
    except NoStore as error:
        raise NothingToSave(str(error)) from None
    if path:
        baseline_file.write(frozen, path)
    return saved


def _warnings(results: Results) -> Iterator[str]:
    yield from notices.of_runs_unfit_for_a_baseline(results.plan)
    for each in results.rules:
        name = one_line(each.rule.name, 50)
        if undecided := each.counts.undecided:
            yield f"'{name}' is undecided in {count(undecided, 'run')}. `crewtrace check` says why"
        for typo in each.typos:
            yield f"'{name}': {typo}"

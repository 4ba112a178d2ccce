"""Where baselines come from, and which stored runs are left to be candidates."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from crewtrace.compare import baseline_file
from crewtrace.compare.snapshot import STANDARD, Evaluated, Measures, Snapshot
from crewtrace.errors import CrewtraceError
from crewtrace.judges.session import with_judges
from crewtrace.rules import names
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store.database import Database, NoStore
from crewtrace.store.selection import Selection
from crewtrace.store.sql_text import is_in, literal
from crewtrace.text import listing, one_line


@dataclass(frozen=True)
class Narrowed(Selection):
    """A selection with further conditions, which its description leaves out."""

    further: tuple[str, ...] = ()

    def _conditions(self) -> list[str]:
        return [*super()._conditions(), *self.further]


def narrowed(selection: Selection, condition: str) -> Narrowed:
    own = selection if isinstance(selection, Narrowed) else Narrowed(**vars(selection))
    return replace(own, further=(*own.further, condition))


def is_among(run_ids: Sequence[str]) -> str:
    return f"run_id IN (SELECT unnest(string_split({literal(' '.join(run_ids))}, ' ')))"


def of_cases(selection: Selection, cases: Sequence[str]) -> Narrowed:
    return narrowed(selection, is_in("coalesce(case_id, '')", cases))


def newest_experiment(db: Database, selection: Selection) -> Selection:
    """Unless an experiment or run is named, that of the newest run: a mended crew turns green."""
    if selection.experiments or selection.runs:
        return selection
    for (newest,) in db.rows(f"SELECT experiment FROM ({replace(selection, last=1).sql()})"):
        return replace(selection, experiments=(newest,) if newest else (), unlabelled=not newest)
    return selection


def snapshot(
    name: str, store: str | Path | None, rules: Sequence[Rule], selection: Selection
) -> Snapshot:
    """That of a file, which needs no store, or of an experiment; in the chosen cases and crews."""
    if saved := from_file(name):
        return chosen(saved, selection)

    def stored(db: Database) -> Snapshot:
        require_experiment(db, name)
        return from_experiment(db, name, rules, selection, STANDARD)

    try:
        return with_judges(store, stored)
    except NoStore:
        refuse_missing_file(name)
        raise


def from_file(name: str) -> Snapshot | None:
    path = os.path.expanduser(name)  # noqa: PTH111 (Path's own raises on names that are no paths)
    return baseline_file.read(Path(path)) if os.path.isfile(path) else None  # noqa: PTH113


def chosen(saved: Snapshot, selection: Selection) -> Snapshot:
    return saved.only(lambda case: case in selection.cases or not selection.cases, selection.crews)


def from_experiment(
    db: Database, name: str, rules: Sequence[Rule], selection: Selection, measures: Measures
) -> Snapshot:
    plan = Plan(db, Selection((name,), selection.cases, selection.crews))
    return Evaluated(plan, rules, measures).snapshot()


def require_experiment(db: Database, name: str) -> None:
    query = "SELECT experiment FROM stored_runs WHERE experiment IS NOT NULL GROUP BY 1"
    known = [each for (each,) in db.rows(f"{query} ORDER BY max(start_ns) DESC")]
    if name in known:
        return
    refuse_missing_file(name)
    nearest = names.meant(name, known)
    stored = f"The store has: {listing([one_line(each) for each in known]) or 'none'}."
    advice = f"Did you mean '{one_line(nearest)}'?" if nearest else stored
    raise CrewtraceError(f"'{one_line(name)}' names no file and no stored experiment. {advice}")


def refuse_missing_file(name: str) -> None:
    """Called once no experiment has the name: a branch's, such as fix/urls, looks like a path."""
    if name.lower().endswith(".json") or "/" in name or os.sep in name:
        raise CrewtraceError(
            f"there is no baseline file {one_line(name, 300)}, and no experiment of that name. "
            "`crewtrace baseline save -o FILE` writes one."
        )

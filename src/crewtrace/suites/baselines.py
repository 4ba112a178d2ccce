"""Checks a suite's baseline before any token is spent, and saves one only when it is whole."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from crewtrace.compare import sources
from crewtrace.compare.save import NothingToSave, save_baseline
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.judge_client import connect
from crewtrace.store.database import NoStore, reading
from crewtrace.store.selection import Selection
from crewtrace.suites.suite import Suite
from crewtrace.suites.suite_check import SuiteProgress, crash_message
from crewtrace.text import count, listing, one_line


def require_usable(baseline: str | None, store: str | None, experiment: str) -> None:
    if baseline is None or sources.from_file(baseline):
        return
    if baseline == experiment:
        raise CrewtraceError(
            f"{one_line(baseline)} is both the baseline and the experiment. Name another for one."
        )
    try:
        with reading(store) as db:
            sources.require_experiment(db, baseline)
    except NoStore:
        sources.refuse_missing_file(baseline)
        raise CrewtraceError(
            f"'{one_line(baseline)}' names no file, and there is no store to have it as an "
            "experiment. Save a baseline with --save-baseline FILE."
        ) from None


def save(
    suite: Suite, progress: SuiteProgress, store: str | None, path: Path
) -> tuple[bool, Sequence[str]]:
    """Save a baseline if every case finished. Return whether it was, and what to tell the user."""
    if lacking := [one_line(name, 40) for name in _unfinished(suite, progress)]:
        return False, [
            f"No baseline was saved. These did not run to their end: {listing(lacking)}."
        ]
    try:
        saved = save_baseline(
            suite.all_rules, store, Selection(runs=progress.run_ids), path, connect
        )
    except NothingToSave as reason:
        return False, [f"No baseline was saved: {reason}."]
    done = f"Saved {count(saved.runs, 'run')} of {count(saved.cases, 'case')} to {path}."
    return True, [*(f"warning: {warning}." for warning in saved.warnings), done, *saved.precision]


def imprecise_cases(suite: Suite, progress: SuiteProgress, store: str | None) -> frozenset[str]:
    """Find the cases that a baseline needs more runs of: none if it could not be saved anyway."""
    if _unfinished(suite, progress):
        return frozenset()
    try:
        runs = Selection(runs=progress.run_ids)
        compared = [rule for rule in suite.all_rules if rule.needs_baseline]
        return save_baseline(compared, store, runs, None, connect).imprecise_cases
    except NothingToSave:
        return frozenset()


def _unfinished(suite: Suite, progress: SuiteProgress) -> list[str]:
    whole = progress.finished() - {
        each.case for each in progress.ended_jobs if crash_message(suite.cases[each.case], each)
    }
    return [name for name in suite.cases if name not in whole]

"""Replaces each `given: {run: ID}` with what the task gave in that run."""

from __future__ import annotations

from dataclasses import replace

from crewtrace.errors import CrewtraceError
from crewtrace.rules import names
from crewtrace.store.database import reading
from crewtrace.store.run_tree import load_run
from crewtrace.store.selection import Selection
from crewtrace.suites.suite import Case, Setup
from crewtrace.text import listing, one_line


def resolved(case: Case, store: str) -> Setup:
    try:
        given = {
            task: each if isinstance(each, str) else _output(store, each.run, task)
            for task, each in case.setup.given.items()
        }
    except CrewtraceError as error:
        raise CrewtraceError(f"{case.place}: in case '{one_line(case.name)}': {error}") from None
    return replace(case.setup, given=given)


def _output(store: str, run: str, task: str) -> str:
    with reading(store) as db:
        spans = [node.span for node in load_run(db, Selection(), run).nodes]
    done = [span for span in spans if span.kind == "task" and span.status == "ok"]
    own = [span for span in done if names.matches(task, span.subject or "")]
    if not own:
        known = listing([one_line(span.subject or "") for span in done]) or "none"
        raise CrewtraceError(
            f"run {run} finished no task '{one_line(task)}'. It finished: {known}."
        )
    if own[-1].output is None or own[-1].output_cut:
        raise CrewtraceError(
            f"the output of '{one_line(task)}' in run {run} was cut or not stored. "
            "Give it as a file."
        )
    return own[-1].output

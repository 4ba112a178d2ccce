"""A bar on a terminal, and a line for each run everywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from crewtrace.report import console
from crewtrace.suites.attempt import Attempt
from crewtrace.suites.suite import Suite
from crewtrace.suites.verdicts import Outcome, trouble_of
from crewtrace.text import one_line


@contextmanager
def progress(suite: Suite, outcome: Outcome) -> Iterator[Callable[[Attempt], None]]:
    out = console.stderr()
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=out, transient=True, redirect_stdout=False)
    task = bar.add_task(
        "", total=len(suite.cases) * outcome.repeat, completed=len(outcome.attempts)
    )

    def on_attempt(attempt: Attempt) -> None:
        done, total = (
            len(outcome.attempts),
            (len(suite.cases) - len(outcome.skipped)) * outcome.repeat,
        )
        bar.update(task, completed=done, total=total)
        trouble = trouble_of(suite.cases[attempt.case], attempt)
        if trouble or not out.is_terminal:
            ending = f": {one_line(trouble)}" if trouble else ""
            out.print(f"[{done}/{total}] {one_line(attempt.case)}{ending}", style="dim")

    if out.is_terminal:
        bar.start()
    try:
        yield on_attempt
    finally:
        if out.is_terminal:
            bar.stop()

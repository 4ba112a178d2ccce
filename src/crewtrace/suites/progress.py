"""Shows a bar on a terminal, and a line for each run everywhere."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from crewtrace.report import console
from crewtrace.suites.job import EndedJob
from crewtrace.suites.suite import Suite
from crewtrace.suites.suite_check import SuiteProgress, crash_message
from crewtrace.text import one_line

# Not the end of the pipe, which a process that outlives its case may hold open.
_END = "\0crewtrace\n"


@contextmanager
def progress_bar(suite: Suite, progress: SuiteProgress) -> Iterator[Callable[[EndedJob], None]]:
    out = console.stderr()
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=out, transient=True, redirect_stdout=False)
    task = bar.add_task(
        "", total=len(suite.cases) * progress.repeat, completed=len(progress.ended_jobs)
    )

    def on_job_end(ended_job: EndedJob) -> None:
        done = len(progress.ended_jobs)
        total = sum(progress.repeats(case) for case in suite.cases if case not in progress.skipped)
        bar.update(task, completed=done, total=total)
        job_error = crash_message(suite.cases[ended_job.case], ended_job)
        if job_error or not bar.live.is_started:
            ending = f": {one_line(job_error)}" if job_error else ""
            out.print(f"[{done}/{total}] {one_line(ended_job.case)}{ending}", style="dim")

    with ExitStack() as stack:
        if out.is_terminal and sys.stderr.isatty():
            # In this order, so that the bar stops only when the last relayed line is printed.
            stack.enter_context(_on_the_terminal(out))
            stack.enter_context(bar)
            stack.enter_context(_relayed(out))
        yield on_job_end


@contextmanager
def _on_the_terminal(out: Console) -> Iterator[None]:
    """Keep the console on the terminal, wherever standard error is pointed in the block."""
    before = out.file
    with os.fdopen(os.dup(2), "w", encoding=out.encoding, errors="replace") as terminal:
        out.file = terminal
        try:
            yield
        finally:
            out.file = before


@contextmanager
def _relayed(out: Console) -> Iterator[None]:
    """Print what workers write to standard error above the bar, and not through it."""
    source, sink = os.pipe()

    def relay() -> None:
        with os.fdopen(source, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                if text := line.removesuffix(_END):
                    out.print(Text.from_ansi(text.removesuffix("\n")), soft_wrap=True)
                if text != line:
                    return

    thread = threading.Thread(target=relay, daemon=True)
    os.dup2(sink, 2)
    thread.start()
    try:
        yield
    finally:
        os.dup2(out.file.fileno(), 2)
        with suppress(OSError), os.fdopen(sink, "w") as last:
            last.write(_END)
        thread.join()

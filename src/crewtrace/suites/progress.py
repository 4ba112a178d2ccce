"""Shows a bar on a terminal, and a line for each run everywhere."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.text import Text

from crewtrace.report import console
from crewtrace.text import one_line

# Not the end of the pipe, which a process that outlives its case may hold open.
_END = "\0crewtrace\n"


class Progress:
    def __init__(self, out: Console) -> None:
        self._out = out
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        self.bar = Bar(*columns, console=out, transient=True, redirect_stdout=False)
        self._task = self.bar.add_task("", total=1)
        self._planned = 0

    def expect(self, total: int) -> None:
        """Note that the command is expected to make at least so many runs in all."""
        self._planned = max(self._planned, total)
        self.bar.update(self._task, total=self._planned)

    def show(self, done: int, title: str, error: str | None = None) -> None:
        total = max(self._planned, done)
        self.bar.update(self._task, completed=done, total=total)
        if error or not self.bar.live.is_started:
            ending = f": {one_line(error)}" if error else ""
            self._out.print(f"[{done}/{total}] {one_line(title)}{ending}", style="dim")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    out = console.stderr()
    progress = Progress(out)
    with ExitStack() as stack:
        if out.is_terminal and sys.stderr.isatty():
            # In this order, so that the bar stops only when the last relayed line is printed.
            stack.enter_context(_on_the_terminal(out))
            stack.enter_context(progress.bar)
            stack.enter_context(_relayed(out))
        yield progress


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

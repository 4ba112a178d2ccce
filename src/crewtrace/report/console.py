"""The two streams that commands print to. Strings print as they are; styles need `rich.Text`."""

from __future__ import annotations

import io
import os
import sys
from typing import TextIO

from rich.console import Console

PIPE_WIDTH = 100


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # `| head` has seen enough. Going on in silence keeps the command's own exit code.
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def stdout() -> Console:
    """For the result, and nothing else."""
    return _console(sys.stdout)


def stderr() -> Console:
    """For notes and progress."""
    return _console(sys.stderr)


def _console(stream: TextIO) -> Console:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")
    return _Console(
        file=stream,
        markup=False,
        emoji=False,
        highlight=False,
        # Lines are never broken, so that a printed command can be copied and a phrase searched for.
        soft_wrap=True,
        width=None if stream.isatty() or "COLUMNS" in os.environ else PIPE_WIDTH,
    )

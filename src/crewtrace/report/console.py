"""Opens the two consoles that commands print to. Strings print as they are; styles need `Text`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.segment import Segment, Segments

from crewtrace.report import streams

PIPE_WIDTH = 100

Piece = tuple[str, str]  # printable text, and its rich style or ""
Line = Sequence[Piece]


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        streams.silence(self.file)


def stdout() -> Console:
    """Return the console for a command's result, and nothing else."""
    return _console(sys.stdout)


def stderr() -> Console:
    """Return the console for notes and progress."""
    return _console(sys.stderr)


def margin(console: Console) -> int | None:
    """Return the width that lines must fit. A pipe has none, unless $COLUMNS gives it one."""
    return console.width if console.file.isatty() or "COLUMNS" in os.environ else None


def print_lines(console: Console, lines: Iterable[Line]) -> None:
    """Print lines that are already laid out, without the cost of rich measuring them again."""
    segments = []
    for line in lines:
        segments += [Segment(text, console.get_style(style or "none")) for text, style in line]
        segments.append(Segment.line())
    console.print(Segments(segments), end="")


def _console(stream: TextIO) -> Console:
    console = _Console(
        file=streams.lenient(stream),
        markup=False,
        emoji=False,
        highlight=False,
        # Lines are never broken, so that a printed command can be copied and a phrase searched for.
        soft_wrap=True,
    )
    if margin(console) is None:
        console.width = PIPE_WIDTH
    return console

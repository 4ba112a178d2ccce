"""Prints what needs no layout, without the time that importing rich takes."""

from __future__ import annotations

import io
import os
import sys
from typing import IO, TextIO


def print_data(text: str) -> None:
    """Print JSON or CSV exactly as it is."""
    _write(sys.stdout, text)


def print_note(text: str) -> None:
    _write(sys.stderr, f"{text}\n")


def lenient(stream: TextIO) -> TextIO:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")
    return stream


def silence(stream: IO[str]) -> None:
    """Discard further output after a broken pipe, so that the command keeps its exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _write(stream: TextIO, text: str) -> None:
    try:
        print(text, end="", file=lenient(stream), flush=True)
    except BrokenPipeError:
        silence(stream)

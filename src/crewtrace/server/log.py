"""Writes the sidecar's messages to standard error."""

from __future__ import annotations

import sys
from contextlib import suppress

from crewtrace.text import printable


def say(message: str) -> None:
    with suppress(OSError):  # the log's reader may be gone, or its disk full
        sys.stderr.write(printable(message) + "\n")


class RecurringProblem:
    """A fault that is tried again and again, but told once, and once more when it is over."""

    def __init__(self, consequence: str, recovery: str) -> None:
        self._consequence = consequence
        self._recovery = recovery
        self._told: type | None = None

    def began(self, cause: Exception) -> None:
        if self._told is not type(cause):
            self._told = type(cause)
            say(f"warning: {self._consequence}: {str(cause) or type(cause).__name__}")

    def ended(self) -> None:
        if self._told:
            self._told = None
            say(self._recovery)

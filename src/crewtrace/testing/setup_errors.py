"""Remembers what went wrong with a test's own set-up while a crew ran."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from crewtrace.errors import CrewtraceError
from crewtrace.tracing import spans


class SetupErrors:
    """The first set-up error of a block. Raising it is not enough: CrewAI catches and retries."""

    def __init__(self) -> None:
        self.first: CrewtraceError | None = None

    def raise_(self, message: str) -> NoReturn:
        self.first = self.first or CrewtraceError(message)
        if (span := spans.current()) and span.run:
            span.run.failure = self.first
        raise self.first

    @contextmanager
    def raised_at_the_end(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if self.first is None:
                raise
        if self.first:
            raise self.first from None

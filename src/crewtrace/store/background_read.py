"""Reads the store on another thread, so that a crew can stop waiting for it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import Context
from typing import Generic, TypeVar

from crewtrace.errors import CrewtraceError
from crewtrace.store.location import Location

T = TypeVar("T")

FILE_WAIT_S = 2.0
CLICKHOUSE_WAIT_S = 5.0  # its first read also loads its client


def wait_s(location: Location) -> float:
    return CLICKHOUSE_WAIT_S if location.in_clickhouse else FILE_WAIT_S


class BackgroundRead(Generic[T]):
    def __init__(self, location: Location, read: Callable[[], T]) -> None:
        self._location, self._read = location, read
        self._last: Future[T] | None = None

    def result(self) -> T:
        """Read now. Raises CrewtraceError if that takes too long, or the last read still does."""
        if self._last is None or self._last.done():
            answer: Future[T] = Future()
            self._last = answer
            thread = threading.Thread(
                target=self._answer, args=[answer], name="crewtrace-read", daemon=True
            )
            Context().run(thread.start)  # so that it is no worker of the run
            if wait([answer], wait_s(self._location)).done:
                return answer.result()
        raise CrewtraceError(f"{self._location} did not answer in {wait_s(self._location):g} s")

    def _answer(self, answer: Future[T]) -> None:
        try:
            answer.set_result(self._read())
        except Exception as error:
            answer.set_exception(error)

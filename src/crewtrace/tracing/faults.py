"""Keeps crewtrace's own faults away from the crew: each is logged once, and counted."""

from __future__ import annotations

import logging
import traceback
from collections import Counter
from contextlib import suppress
from types import TracebackType

from crewtrace.errors import BudgetExceeded
from crewtrace.redaction import redact
from crewtrace.text import one_line

logger = logging.getLogger("crewtrace")
counts: Counter[str] = Counter()  # by topic; "fault" counts every fault that was swallowed


class InternalFault(Exception):
    """The stand-in that is logged for a fault, whose own message may quote a secret."""


def warn_once(topic: str, message: str, fault: Exception | None = None) -> None:
    counts[topic] += 1
    if counts[topic] == 1:
        with suppress(Exception):  # the application's log handlers are not ours to trust
            logger.warning("crewtrace: %s", message, exc_info=fault)


def described(error: BaseException) -> str:
    """Describe an error in one line, without the secrets that it may quote."""
    with suppress(Exception):
        return one_line(redact(f"{type(error).__name__}: {error}"), 300)
    return type(error).__name__


def swallow(error: Exception, doing: str) -> None:
    """Log and count a fault as `shielded` does, for code that runs too often to pay for `with`."""
    if isinstance(error, BudgetExceeded):
        raise error
    counts["fault"] += 1
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames]
    warn_once(
        f"fault: {doing}, {type(error).__name__} at {places[-1:]}",
        f"failed while {doing} ({described(error)}). The crew is not affected.",
        InternalFault(described(error)).with_traceback(error.__traceback__),
    )


class shielded:
    """Swallows what crewtrace's own code raises, but for the guard's stop.

    Never run the user's code inside it.
    """

    def __init__(self, doing: str) -> None:
        self._doing = doing

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        swallow(error, self._doing)
        return True

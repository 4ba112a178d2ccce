"""Keeps crewtrace's own faults away from the crew: one warning each, and a count."""

from __future__ import annotations

import logging
from collections import Counter
from types import TracebackType

logger = logging.getLogger("crewtrace")
counts: Counter[str] = Counter()


def warn_once(topic: str, message: str) -> None:
    counts[topic] += 1
    if counts[topic] == 1:
        logger.warning("crewtrace: %s", message)


class shielded:
    """Swallows what crewtrace's own code raises. Never run the user's code inside it."""

    def __init__(self, doing: str) -> None:
        self._doing = doing

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        warn_once("fault", f"failed while {self._doing} ({error!r}). The crew is not affected.")
        return True

"""Turns capture to a test's own store for the length of a block."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from re import Pattern

from crewtrace import pricing, redaction
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.lifecycle import asked_for, instrument, uninstrument
from crewtrace.text import one_line
from crewtrace.tracing import settings

# A module gives its patterns once, as it is imported, and later tests must not forget them.
_patterns: tuple[Pattern[str], ...] = ()


@contextmanager
def traced_into(store: str | Path) -> Iterator[None]:
    """Capture into `store` within the block, then go back to how capture was before."""
    global _patterns
    refuse_bad_settings()
    before = asked_for()
    instrument(store, redact=_patterns)
    try:
        yield
    finally:
        if during := asked_for():
            _patterns = during.redact
        if before:
            instrument(before.store_path())
        else:
            uninstrument()


def refuse_bad_settings() -> None:
    chosen = settings.read()
    if chosen.problems:
        raise CrewtraceError(f"nothing was run. As things stand, {' '.join(chosen.problems)}")
    if chosen.disabled:
        value = one_line(os.environ[settings.OFF_VARIABLE])
        raise CrewtraceError(
            f"{settings.OFF_VARIABLE} is {value}, so nothing would be captured. Unset it."
        )
    redaction.configure()
    pricing.configured_prices()

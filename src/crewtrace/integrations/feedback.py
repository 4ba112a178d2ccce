"""Defines `crewtrace.score`, which needs neither CrewAI nor `instrument()`."""

from __future__ import annotations

import atexit
from functools import cache
from pathlib import Path

from crewtrace.integrations.lifecycle import asked_for
from crewtrace.tracing import scores, span_writer
from crewtrace.tracing.faults import shielded
from crewtrace.tracing.settings import TracingOptions


def score(
    run_id: str,
    name: str,
    value: float | bool,
    *,
    reason: str | None = None,
    scorer: str | None = None,
) -> None:
    """Record a person's score for a run, such as a thumbs-down. True is 1 and False is 0.

    `run_id` is the whole id of a run, or of its trace. The score goes where spans go, and never
    waits for the database, so the run need not be stored yet. It replaces an earlier score of the
    same name and `scorer`. Only a mistake in the arguments raises, as CrewtraceError.
    """
    writer = None
    with shielded("reading its settings"):
        # First, since this also reads the patterns that the reason is redacted by.
        writer = span_writer.current(otherwise=asked_for() or TracingOptions(Path.cwd()))
    given = scores.attributes(run_id, name, value, reason, scorer)
    if writer:
        with shielded("recording a score"):
            _close_at_exit()
            writer.write(scores.record(given, writer.settings.content), has_ended=True)


@cache
def _close_at_exit() -> None:
    atexit.register(span_writer.turn_off)

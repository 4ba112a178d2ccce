"""Writes a score as a span, so that it travels as spans do.

The span has a trace of its own. So whatever receives it, it cannot change the run that it is about.
"""

from __future__ import annotations

import os
import re
import threading
import time
from contextlib import suppress
from decimal import Decimal
from numbers import Real

from crewtrace import conventions as names
from crewtrace.errors import CrewtraceError
from crewtrace.model.score import LARGEST_VALUE
from crewtrace.text import one_line
from crewtrace.tracing import values
from crewtrace.tracing.record import Attributes, SpanRecord
from crewtrace.tracing.settings import Content

LONGEST_NAME = 200
_last_ns = 0
_ticking = threading.RLock()


def attributes(
    run_id: object, name: object, value: object, reason: object, scorer: object
) -> Attributes:
    """Check a score's parts, and give them as attributes. Raises CrewtraceError."""
    digits = str(run_id).strip().lower().removeprefix("0x").replace("-", "")
    if not re.fullmatch("[0-9a-f]{32}", digits):
        raise CrewtraceError(
            f"a score needs the whole id of a run or trace, 32 hex digits, not {_shown(run_id)}"
        )
    if not (isinstance(name, str) and 0 < len(name.strip()) <= LONGEST_NAME):
        raise CrewtraceError(
            f"a score's name is text of 1 to {LONGEST_NAME} characters, not {_shown(name)}"
        )
    given: Attributes = {
        names.SCORED_ID: digits,
        names.EVALUATION_NAME: values.short_text(name.strip(), values.LONGEST_NAME),
        names.EVALUATION_VALUE: _number(value),
    }
    for part, text, key, longest in (
        ("reason", reason, names.SCORE_REASON, values.LONGEST_ERROR),
        ("scorer", scorer, names.SCORER, values.LONGEST_NAME),
    ):
        if not isinstance(text, str | None):
            raise CrewtraceError(f"a score's {part} is text, not {_shown(text)}")
        if text and text.strip():
            given[key] = values.short_text(text.strip(), longest)
    return given


def record(given: Attributes, content: Content) -> SpanRecord:
    """Make the span of a score that is given now."""
    ids, now = (os.urandom(16).hex(), os.urandom(8).hex()), _next_ns()
    span = SpanRecord(*ids, None, names.SCORE_SPAN, now, content, end_ns=now)
    span.attributes = dict(given)
    if content != "all":
        span.attributes.pop(names.SCORE_REASON, None)
    return span


def _next_ns() -> int:
    """Read the clock, but never the same moment twice: the later of two scores wins."""
    global _last_ns
    with _ticking:
        _last_ns = max(time.time_ns(), _last_ns + 1)
        return _last_ns


def _number(value: object) -> float:
    with suppress(OverflowError, ValueError):
        # NaN is within no range.
        if isinstance(value, Real | Decimal) and abs(number := float(value)) <= LARGEST_VALUE:
            return number
    raise CrewtraceError(
        f"a score's value is a boolean or a number within ±{LARGEST_VALUE:g}, not {_shown(value)}"
    )


def _shown(value: object) -> str:
    is_long = isinstance(value, int) and value.bit_length() > 256  # Python may refuse to print it
    return "such a long number" if is_long else one_line(values.short_text(repr(value), 200), 40)


def _after_fork() -> None:
    global _ticking
    _ticking = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

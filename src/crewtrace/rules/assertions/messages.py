"""Formats tool calls for failure messages."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Sequence

from crewtrace.rules.plan import Row
from crewtrace.text import listing, one_line

RUNNING = "running"  # the outcome, for the guard, of a call that has not ended yet
OUTCOMES = {
    RUNNING: "",
    "ok": "",
    "cached": "",
    "error": " (it failed)",
    "blocked": " (it was blocked)",
    None: " (it never ended)",
}


def call_text(call: Row) -> str:
    """Format a row's subject and arguments, as in `policy_lookup(policy_id="P-1")`."""
    name = _name(call)
    if call["arguments"] is None:
        return name
    arguments = json.loads(call["arguments"])
    if not isinstance(arguments, dict):
        return f"{name}({value_text(arguments)})"
    pairs = ", ".join(f"{key}={value_text(value)}" for key, value in arguments.items())
    return f"{name}({one_line(pairs, 100)})"


def value_text(value: object, width: int = 60) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), width)


def names_text(patterns: Iterable[str], joint: str = " or ") -> str:
    return joint.join(map(one_line, patterns))


def tally_text(calls: Sequence[Row]) -> str:
    """List each tool once with its count, as in `policy_lookup, claims_history x3`."""
    return _counted(Counter(_name(call) for call in calls).items())


def sequence_text(calls: Sequence[Row]) -> str:
    """List the calls in order, counting together only those side by side."""
    stretches = itertools.groupby(map(_name, calls))
    return _counted((name, len(list(repeats))) for name, repeats in stretches)


def _name(call: Row) -> str:
    return one_line(call["subject"] or "an unnamed tool")


def _counted(counts: Iterable[tuple[str, int]]) -> str:
    return listing([name if n == 1 else f"{name} x{n}" for name, n in counts], 8) or "no tool"

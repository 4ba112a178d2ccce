"""Tool calls in failure messages."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Sequence

from crewtrace.rules.plan import Row
from crewtrace.text import listing, one_line

OUTCOMES = {
    "ok": "",
    "cached": "",
    "error": " (it failed)",
    "blocked": " (it was blocked)",
    None: " (it never ended)",
}


def call_text(call: Row) -> str:
    """`policy_lookup(policy_id="P-1")`, from a row's subject and arguments."""
    name = one_line(call["subject"] or "an unnamed tool")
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


def sequence_text(calls: Sequence[Row]) -> str:
    """`policy_lookup, claims_history x3`, in the order given."""
    stretches = itertools.groupby(one_line(call["subject"] or "?") for call in calls)
    lengths = ((name, len(list(repeats))) for name, repeats in stretches)
    return listing([name if n == 1 else f"{name} x{n}" for name, n in lengths], 8) or "no tool"

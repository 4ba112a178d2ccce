"""Renders groups of failures for a terminal, and as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

from crewtrace.model.failures import Distinction, FailureGroup, Failures, Trait
from crewtrace.model.violation_text import show_command_for
from crewtrace.report.console import Line
from crewtrace.report.fields import field_lines
from crewtrace.report.run_list import utc_time
from crewtrace.text import count, listing, one_line, short_id

_BARS, _ASCII_BARS = "·▁▂▃▄▅▆▇█", "_.:-=+*#@"
_INDENT = " " * 4


def title(group: FailureGroup) -> str:
    """Name a group by its tool, model or rule, with none of the runs' content."""
    if group.kind == "rule":
        return f"rule '{one_line(group.subject)}' broke"
    return " ".join(filter(None, [group.kind, one_line(group.subject), "failed"]))


def trait_text(trait: Trait) -> str:
    if trait.kind == "metadata":
        return f"{one_line(trait.key, 40)}={one_line(trait.value, 40)}"
    is_digest = trait.kind in ("commit", "definition")
    return f"{trait.kind} {one_line(short_id(trait.value) if is_digest else trait.value, 60)}"


def distinction_text(found: Distinction) -> str:
    shares = f"{found.share:.0%} of these runs, {found.healthy_share:.0%} of healthy ones"
    return f"{trait_text(found.trait)} ({shares})"


def group_lines(
    group: FailureGroup, store: str | None, is_ascii: bool, margin: int | None
) -> Iterator[Line]:
    heading = [(count(group.runs, "run"), "bold red"), (f"  {title(group)}", "bold")]
    yield [*heading, (f"  {group.key}", "cyan")]
    first, last = utc_time(group.first_ns)[:-3], utc_time(group.last_ns)[:-3]
    last = last.removeprefix(first[:11])  # the same day
    users = f", {count(len(group.users), 'user')}" if group.users else ""
    example = group.example
    rows = [
        ("error", one_line(group.pattern, 240)),
        ("seen", f"{_sparkline(group.trend, is_ascii)}  {first} to {last} UTC{users}"),
        ("ended", count(group.failed_runs, "run") if group.failed_runs else ""),
        ("broke", listing([one_line(r) for r in group.rules]) if group.kind != "rule" else ""),
        *(("tied to", distinction_text(each)) for each in group.distinctions),
        ("example", one_line(example.message, 240) if example.message != group.pattern else ""),
        ("see", show_command_for(example.run_id, example.span_id, store)),
    ]
    for label, text in rows:
        if text and margin and label not in ("seen", "see"):  # a chart, and a command to copy
            yield from field_lines(_INDENT, label.ljust(8), text, margin, full=True)
        elif text:
            yield [(f"{_INDENT}{label:<9}", "dim"), (text, "")]


def summary(found: Failures) -> str:
    if not found.groups:
        return f"No failures in {count(found.runs, 'run')}."
    affected = f"{found.affected_runs:,} of {count(found.runs, 'run')}"
    return f"{count(len(found.groups), 'cause')} in {affected}."


def group_object(group: FailureGroup) -> dict[str, Any]:
    return {
        "key": group.key,
        "runs": group.runs,
        "kind": group.kind,
        "subject": group.subject or None,
        "pattern": group.pattern or None,
        "rules": group.rules,
        "failed_runs": group.failed_runs,
        "users": len(group.users),
        "first_seen": _iso(group.first_ns),
        "last_seen": _iso(group.last_ns),
        "trend": group.trend,
        "example": group.example._asdict(),
        "tied_to": [
            {
                "kind": each.trait.kind,
                "key": each.trait.key or None,
                "value": each.trait.value,
                "share": each.share,
                "healthy_share": each.healthy_share,
                "p_value": each.p_value,
            }
            for each in group.distinctions
        ],
    }


def _sparkline(counts: Sequence[int], is_ascii: bool) -> str:
    bars, most = _ASCII_BARS if is_ascii else _BARS, max(*counts, 1)
    return "".join(bars[math.ceil(number / most * (len(bars) - 1))] for number in counts)


def _iso(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds // 10**9, timezone.utc).isoformat()

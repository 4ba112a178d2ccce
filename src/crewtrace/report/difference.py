"""Renders what `crewtrace diff` prints."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from crewtrace.compare.diff import Difference, Total
from crewtrace.evaluation.measures import STANDARD
from crewtrace.report import changes, phrases
from crewtrace.report.line_wrap import inline, wrapped
from crewtrace.text import count


def lines(difference: Difference, width: int) -> Iterator[Text]:
    for rule in difference.rules:
        yield from wrapped(inline(rule.name, "bold"), width)
        for note in phrases.changed_cases(rule.broken_cases, rule.fixed_cases):
            yield from wrapped(inline(note), width, "  ")
        yield Text()
    changed = list(changes.lines(difference.changes, width, whole=True))
    yield Text("What changed", "bold")
    yield from changed or [Text("  nothing in the prompts, tools, models or tool sequences")]
    yield Text()
    basis = f"over {count(difference.shared_cases, 'shared case')}"
    yield Text(f"A run, {basis if difference.shared_cases else 'with no case in common'}", "bold")
    yield from (_total(total) for total in difference.totals if total.baseline or total.candidate)
    sides = {"baseline": difference.missing_cases, "candidate": difference.new_cases}
    for side, cases in sides.items():
        if cases:
            names = phrases.case_names(cases, 5)
            yield from wrapped(
                inline(f"left out, as only the {side} has them: {names}"), width, "  "
            )


def _total(total: Total) -> Text:
    show, before, after = STANDARD[total.measure].unit.show, total.baseline, total.candidate
    share = f"{after / before - 1:+.0%}" if before and show(before) != show(after) else ""
    return Text(f"  {total.measure:<16}{show(before):>12} to {show(after):<12}{share}".rstrip())

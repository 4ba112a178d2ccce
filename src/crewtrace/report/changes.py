"""Renders what changed since the baseline, as lines of text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from crewtrace.model.results import Changes, Departure, TextChange, TokenShift
from crewtrace.report.line_wrap import inline, wrapped
from crewtrace.report.phrases import case_names
from crewtrace.text import count, one_line

_MOST_EDITS = 5
_MOST_LINES = 10
_MOST_OF_A_KIND = 3
_SIGN_STYLES = {"-": "red", "+": "green", " ": "dim"}


def lines(changes: Changes, width: int, *, whole: bool = False) -> Iterator[Text]:
    """Yield the changes. Edited lines have their sign in the first column, as a diff has."""
    most_edits, most_lines, most = (
        (None, None, None) if whole else (_MOST_EDITS, _MOST_LINES, _MOST_OF_A_KIND)
    )
    for warning in changes.warnings:
        yield from wrapped(inline(f"warning: {warning}", "yellow"), width, "  ")
    for edit in changes.edits[:most_edits]:
        yield from _edit(edit, most_lines, width)
    yield from _more(changes.edits, most_edits, "edit")
    if changes.tokens:
        yield Text("  tokens a run", "bold")
    for kind in ("task", "agent", "tool"):
        shifts = [shift for shift in changes.tokens if shift.kind == kind]
        for shift in shifts[:most]:
            yield from wrapped(inline(_shift(shift)), width, "      ", "    ")
        yield from _more(shifts, most, kind, "    ")
    if changes.departures:
        yield Text("  tool sequence", "bold")
    for departure in changes.departures[:most]:
        yield from wrapped(inline(_departure(departure)), width, "      ", "    ")
    yield from _more(changes.departures, most, "departure", "    ")


def _edit(edit: TextChange, most: int | None, width: int) -> Iterator[Text]:
    yield from wrapped(inline(f"{one_line(edit.subject)}: {edit.field}", "bold"), width, "  ")
    shown = edit.lines
    if most and len(shown) > most:
        shown = tuple(line for line in shown if line[0] != " ")
    for line in shown[:most]:
        sign = line[0]
        text = one_line(line[1:], width - 4) if sign == " " else line[1:]
        yield from wrapped(inline(text, _SIGN_STYLES[sign]), width, f"{sign}   ")
    yield from _more(shown, most, "line", "    ")


def _shift(shift: TokenShift) -> str:
    before, after = shift.baseline, shift.candidate
    share = f", {after / before - 1:+.0%}" if before else ""
    name = f"{shift.kind} {one_line(shift.name, 40)}"
    return f"{name}: {after - before:+,.0f} ({before:,.0f} to {after:,.0f}{share})"


def _departure(departure: Departure) -> str:
    streaks = [(one_line(tool, 40), len(list(calls))) for tool, calls in groupby(departure.after)]
    shown = [tool if calls == 1 else f"{tool} x{calls}" for tool, calls in streaks[-3:]]
    where = "after " + ", ".join(["…"] * (len(streaks) > 3) + shown) if shown else "at the start"
    now, before = (
        "no call" if tool is None else one_line(tool, 40)
        for tool in (departure.candidate, departure.baseline)
    )
    cases = f"{count(len(departure.cases), 'case')}: {case_names(departure.cases, 3)}"
    return f"{where}: {now}, where the baseline had {before} ({cases})"


def _more(
    items: Sequence[object], most: int | None, noun: str, indent: str = "  "
) -> Iterator[Text]:
    if most and len(items) > most:
        yield Text(f"{indent}and {count(len(items) - most, f'more {noun}')}", "dim")

"""Sets a case's figures and tool calls beside the baseline's."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from crewtrace.model.overview import CaseSide
from crewtrace.report.html.direction import line
from crewtrace.report.html.summary import change
from crewtrace.text import count, dollars, seconds

MOST_SEQUENCES = 3
MOST_CALLS = 60
_MOST_COMPARED = 20  # sequences of the other side, in the search for the closest
FIGURE_TITLES = {
    "tokens": "Tokens",
    "duration": "Duration",
    "cost": "Cost",
    "llm_calls": "Model calls",
    "tool_calls": "Tool calls",
}

_Tools = tuple[str, ...]


class FigureRow(NamedTuple):
    title: str
    before: str
    now: str
    change: str


class Call(NamedTuple):
    tool: str
    times: int  # in a row
    differs: bool  # from the closest sequence of the other side


class Path(NamedTuple):
    calls: tuple[Call, ...]
    note: str = ""


def figure(key: str, value: float | None) -> str:
    if value is None:
        return "unknown"
    if key in ("duration", "cost"):
        return seconds(value) if key == "duration" else dollars(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def figures(before: CaseSide | None, now: CaseSide) -> tuple[FigureRow, ...]:
    """Give the mean of each figure that either side knows."""
    rows = []
    for key, title in FIGURE_TITLES.items():
        old, new = _mean(before, key), _mean(now, key)
        if old is not None or new is not None:
            moved = "" if old is None or new is None or old == new else change(old, new)
            rows.append(FigureRow(title, figure(key, old), figure(key, new), moved))
    return tuple(rows)


def paths(before: CaseSide | None, now: CaseSide) -> tuple[tuple[Path, ...], ...]:
    """Lay out the baseline's tool sequences and the candidate's, or nothing if there are none."""
    old, new = before.sequences if before else (), now.sequences
    return (_paths(old, new), _paths(new, old)) if any(old) or any(new) else ()


def _paths(own: Sequence[_Tools], other: Sequence[_Tools]) -> tuple[Path, ...]:
    """Lay out one side's tool sequences, beginning with those that the other side never took."""
    if not own:
        return (Path((), "not recorded"),)
    shared, nearby = set(other), tuple(other[:_MOST_COMPARED])
    shown = sorted(own, key=shared.__contains__)[:MOST_SEQUENCES]
    found = [_path(tools, () if tools in shared else nearby) for tools in shown]
    if rest := len(own) - len(shown):
        found.append(Path((), f"and {count(rest, 'other order')}"))
    return tuple(found)


def _mean(side: CaseSide | None, key: str) -> float | None:
    known = [value for value in side.figures.get(key, ()) if value is not None] if side else []
    return fmean(known) if known else None


@lru_cache(maxsize=1024)
def _path(tools: _Tools, others: tuple[_Tools, ...]) -> Path:
    own = _repeats(tools)
    same = set(range(len(own)))
    if others:
        matchers = (
            SequenceMatcher(None, own[:MOST_CALLS], _repeats(o)[:MOST_CALLS]) for o in others
        )
        blocks = max(matchers, key=SequenceMatcher.ratio).get_matching_blocks()
        same = {block.a + step for block in blocks for step in range(block.size)}
    calls = (Call(line(tool, 200), n, place not in same) for place, (tool, n) in enumerate(own))
    rest = sum(times for _tool, times in own[MOST_CALLS:])
    note = f"and {count(rest, 'more call')}" if rest else "" if tools else "no tool call"
    return Path(tuple(calls)[:MOST_CALLS], note)


def _repeats(tools: _Tools) -> list[tuple[str, int]]:
    return [(tool, len(list(calls))) for tool, calls in groupby(tools)]

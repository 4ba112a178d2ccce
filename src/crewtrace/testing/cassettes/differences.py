"""Shows how a call differs from the nearest that was recorded, in lines that fit a report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from rapidfuzz.distance import Prefix

from crewtrace.text import count, printable

_MOST_LINES = 30
_WIDTH = 200
_LEAD = 40  # characters shown before the first that differs


def from_nearest(recorded: Sequence[str], now: str) -> list[str]:
    words = SequenceMatcher(None, [], now.split())

    def likeness(other: str) -> float:
        words.set_seq1(other.split())
        return words.quick_ratio()

    lines = list(_lines(max(recorded, key=likeness).split("\n"), now.split("\n")))
    more = len(lines) - _MOST_LINES
    return lines if more <= 0 else [*lines[:_MOST_LINES], f"  and {count(more, 'more line')}"]


def _lines(before: list[str], after: list[str]) -> Iterator[str]:
    for group in SequenceMatcher(None, before, after).get_grouped_opcodes(1):
        for change, a, b, c, d in group:
            old, new = before[a:b], after[c:d]
            if change == "equal":
                yield from (f"  {_shown(line, '')}" for line in old)
                continue
            for sign, own, others in (("-", old, new), ("+", new, old)):
                for line, other in zip_longest(own, others[: len(own)], fillvalue=""):
                    yield f"{sign} {_shown(line, other)}"


def _shown(line: str, other: str) -> str:
    """Cut a long line around the place where it parts from the other."""
    same = Prefix.similarity(line, other)
    start = same - _LEAD if same > _WIDTH - _LEAD and len(line) > _WIDTH - _LEAD else 0
    end = start + _WIDTH
    text = "…" * bool(start) + line[start:end] + "…" * (len(line) > end)
    return printable(text.replace("\t", "\\t"))

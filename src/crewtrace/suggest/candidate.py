"""Defines a rule that a miner proposes, and what the engine found of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from crewtrace.rules import names
from crewtrace.suggest.support import FEWEST_RUNS, NEAR, Support
from crewtrace.text import one_line


class Rank(IntEnum):
    """The order of suggestions. What a reader would least like to lose comes first."""

    BEFORE_A_CHANGE = 1
    ALWAYS_CALLED = 2
    ORDER = 3
    CARRIED = 4
    BRANCH = 5
    ONCE = 6
    TOOLS = 7
    OUTPUT = 8
    HEALTH = 9
    BUDGET = 10


class Link(NamedTuple):
    """A rule on `each_call`, in the form that shows which rules imply which."""

    tool: str
    earlier: str | None  # None for the run's inputs
    same: frozenset[tuple[str, str]] = frozenset()  # its argument, and the earlier call's
    carried: tuple[str, str] | None = None  # its argument, and where that comes from


@dataclass(frozen=True, eq=False)
class Candidate:
    rank: Rank
    sentence: str
    body: dict[str, Any]
    remark: str = ""
    link: Link | None = None
    fewest: int = FEWEST_RUNS  # runs that must support it
    near: float = NEAR


class Suggestion(NamedTuple):
    candidate: Candidate
    support: Support


def exact(name: str) -> str:
    """Spell a name so that it is no glob. A rule has no way to escape * and ?."""
    return names.normalise(name) if names.is_glob(name) else name


def one_or_list(items: Iterable[str]) -> str | list[str]:
    listed = [exact(item) for item in items]
    return listed[0] if len(listed) == 1 else listed


def in_words(items: Sequence[str], joint: str = "and") -> str:
    shown = [one_line(item, 40) for item in items]
    if len(shown) > 4:
        shown[3:] = [f"{len(shown) - 3} more"]
    return f"{', '.join(shown[:-1])} {joint} {shown[-1]}" if len(shown) > 1 else shown[0]

"""Identifies and names the tasks, agents and tools of a suite's crews."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from crewtrace.evaluation.profile import Definition


class Places:
    """Knows a member again in another case, though its name may be made from an input."""

    def __init__(self) -> None:
        self._by_name: dict[object, object] = {}
        self._taken: dict[str, set[object]] = defaultdict(set)  # by case

    def of(self, case: str, crew: str | None, kind: str, position: int, name: str) -> object:
        # A Flow's crews may all be unnamed, and so have several members at one position.
        alike = ((crew, kind, position, number) for number in count())
        free = next(place for place in alike if place not in self._taken[case])
        place = self._by_name.setdefault((crew, kind, name), free)
        self._taken[case].add(place)
        return place


def crew_of(definition: Definition) -> str | None:
    return definition.get("name") if definition.get("kind") == "crew" else None


def has_several_crews(definitions: Iterable[Definition]) -> bool:
    return len(set(filter(None, map(crew_of, definitions)))) > 1


def where(kind: str, name: str, crew: str | None) -> str:
    return f"{kind} {name} of {crew}" if crew and kind != "crew" else f"{kind} {name}"

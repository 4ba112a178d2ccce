"""Shortens names so that they can still be told apart."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby, pairwise, takewhile

from rich.cells import cell_len

from crewtrace.report.html.direction import line

_LONGEST = 500  # characters of a name that are looked at
_WIDE = "\u2e80-\u9fff\uac00-\ud7af"  # scripts with no spaces, where each sign is a word
_WORD = re.compile(rf"(?:[{_WIDE}]|\d{{1,10}}|[^\d\s_/.:,{_WIDE}-]{{1,10}})[ _/.:,-]?|.")

_Words = tuple[str, ...]


class Labels:
    """Short forms of a set of names. Each keeps the words where it parts from the others."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = names

    def __call__(self, name: str, width: int) -> str:
        if cell_len(name) <= width:
            return line(name, _LONGEST)
        words = _words(name)
        forks = [n for n in range(len(words)) if words[:n] in self._shared_beginnings] or [0]
        return line(_around(words, forks, width), _LONGEST)

    @cached_property
    def _shared_beginnings(self) -> set[_Words]:
        ordered = sorted(set(map(_words, self._names)))
        return {
            tuple(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(*two, strict=False)))
            for two in pairwise(ordered)
        }


def _words(name: str) -> _Words:
    return tuple(_WORD.findall(" ".join(name[:_LONGEST].split())))


def _around(words: _Words, forks: Sequence[int], width: int) -> str:
    """Keep the word at each fork, even past the width, and then the nearest words that fit."""

    def distance(place: int) -> int:
        # The last fork sets the name apart from its nearest, so its surroundings tell most.
        return min(abs(place - fork) * (1 if fork == forks[-1] else 4) for fork in forks)

    kept = set(forks)
    for place in sorted(range(len(words)), key=distance):
        if place not in kept and cell_len(_joined(words, kept | {place})) > width:
            break
        kept.add(place)
    return _joined(words, kept)


def _joined(words: _Words, kept: set[int]) -> str:
    stretches = groupby(range(len(words)), kept.__contains__)
    return "".join("".join(words[n] for n in own) if keep else "…" for keep, own in stretches)

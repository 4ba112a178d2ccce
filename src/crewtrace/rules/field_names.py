"""Checks the fields that a rule names against those in the JSON that the runs recorded."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, Protocol

from crewtrace.rules.content import key_spellings

EVERY = "*"  # a step to each item of a list
Path = tuple[str, ...]


class Keys(Protocol):
    def __call__(self, at: Path, /, enough: Collection[str] = ()) -> Collection[str]:
        """Give the keys of the mappings at a path. It may stop once it has one of `enough`."""


class UnknownField(NamedTuple):
    above: str  # the path to it, with its last dot
    name: str
    known: Collection[str]  # the fields beside it


def unknown_fields(paths: Iterable[Path], keys: Keys) -> Iterator[UnknownField]:
    """Find the first step of each path that no run has, where runs have others in its place.

    A path is a rule's nested keys, and each of those may have dots in it.
    """
    for path in paths:
        at: Path = ()
        above, steps = "", list(path)
        while steps:
            step = steps.pop(0)
            head, *rest = step.split(".")
            is_item = bool(re.fullmatch(r"[0-9]+|\*", head))
            known = keys(at, [step, head])
            if found := [each for each in key_spellings(step) if each in known]:
                at, above = (*at, found[0]), f"{above}{step}."
            elif rest:
                steps[:0] = [head, ".".join(rest)]
            elif is_item:
                at, above = (*at, EVERY), f"{above}{step}."
            else:
                if known:
                    yield UnknownField(above, step, known)
                break


def json_path(path: Iterable[str]) -> str:
    """Spell steps for `json_extract`, without the $ that they follow."""
    return "".join(
        "[*]" if key == EVERY else '."' + key.replace('"', "").replace("\\", "\\\\") + '"'
        for key in path
    )

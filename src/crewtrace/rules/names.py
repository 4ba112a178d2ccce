"""Matches the names in rules to what runs declared and used, and spots typos."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

_LONGEST_TOOL_NAME = 64  # past this, CrewAI ends a name with a digest
_PLACEHOLDER = re.compile(r"\{[A-Za-z_][\w-]*}")


@lru_cache(maxsize=4096)
def normalise(name: str, keep: str = "") -> str:
    """Join the words of a name as CrewAI does, but keep the letters of every script."""
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)
    )
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", letters)
    unquoted = re.sub("['\"\u2019]", "", spaced.lower())
    return re.sub(rf"(?:[^\w{keep}]|_)+", "_", unquoted).strip("_") or name


def is_glob(name: str) -> bool:
    return "*" in name or "?" in name


def matches(pattern: str, name: str) -> bool:
    if pattern.casefold() == name.casefold():
        return True
    if is_glob(pattern):
        return fnmatchcase(normalise(name), normalise(pattern, "*?"))
    if "[REDACTED]_" in name:  # CrewAI's name for an MCP tool, less its server's secret
        return fnmatchcase(normalise(pattern), normalise(name.replace("[REDACTED]", "*"), "*"))
    return normalise(name) in (normalise(pattern), _as_crewai_sends(pattern))


def matches_any(patterns: Iterable[str], known_as: Collection[str]) -> bool:
    return any(matches(pattern, name) for pattern in patterns for name in known_as)


def template_glob(template: str) -> str:
    """Turn a template such as `{topic} Researcher` into a glob for every role made from it."""
    return _PLACEHOLDER.sub("*", template)


def closest_name(pattern: str, known: Collection[str]) -> str | None:
    """Find the known name that `pattern` looks like a misspelling of."""
    typed = normalise(pattern, "*?")
    distance = _glob_edit_distance if is_glob(pattern) else _edit_distance
    near = [(distance(typed, normalise(name)), name) for name in known]
    fewest, name = min(near, default=(0, None))
    return name if fewest <= _edits_allowed(re.sub("[*?_]", "", typed)) else None


def is_list_of(pattern: str, known: Collection[str]) -> bool:
    """Tell whether it is several names run together, as in `refund, delete`, and one is known."""
    pieces = [piece.strip() for piece in re.split("[,;|\n]", pattern)]
    return len(pieces) > 1 and any(matches(piece, name) for piece in pieces for name in known)


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """Advise on an unknown key: name the nearest one, or else all of them."""
    choices = sorted(known)
    if nearest := closest_name(typed, choices):
        return f"Did you mean '{nearest}'?"
    return f"Choose from: {', '.join(choices)}."


def _as_crewai_sends(name: str) -> str:
    short = normalise(unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode())
    sent = f"_{short}" if short[:1].isdigit() else short
    if len(sent) <= _LONGEST_TOOL_NAME:
        return short
    digest = hashlib.sha256(sent.encode()).hexdigest()[:8]
    return f"{sent[: _LONGEST_TOOL_NAME - 9].strip('_')}_{digest}"


def _edits_allowed(letters: str) -> int:
    return 0 if len(letters) < 3 else 1 if len(letters) < 8 else 2


def _words(name: str) -> list[str]:
    return sorted(word for word in name.split("_") if word != "tool")


def _edit_distance(typed: str, name: str) -> int:
    from rapidfuzz.distance import OSA

    if _words(typed) == _words(name):
        return 0
    return OSA.distance(typed.replace("_", ""), name.replace("_", ""))


def _glob_edit_distance(typed: str, name: str) -> int:
    """Add up the edit distance of each fixed piece of a glob to where it fits the name best."""
    from rapidfuzz.distance import OSA

    pieces = re.split("[*?]+", typed)
    total = 0
    for index, piece in enumerate(pieces):
        starts = range(1 if index == 0 else len(name) + 1)
        is_last = index == len(pieces) - 1
        sizes = range(max(0, len(piece) - 2), len(piece) + 3)
        stretches = (name[s : None if is_last else s + size] for s in starts for size in sizes)
        total += min(OSA.distance(piece, stretch) for stretch in stretches)
    return total

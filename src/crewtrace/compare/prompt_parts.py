"""Splits a prompt into lines and sentences, and finds and makes edits of one part each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from crewtrace.compare.text_diff import SENTENCE_END
from crewtrace.model.variant import Rewording
from crewtrace.redaction import redact

_BREAK = re.compile(rf"\s*\n\s*|{SENTENCE_END.pattern}")
_ABBREVIATION = re.compile(r"(?i)\b(e\.g|i\.e|vs|cf|mrs?|ms|dr|st)\.$")
_WRAPPED_FROM = 60  # characters
_ALIKE = 0.5
_MOST_COMPARED = 2500  # pairs of parts in one passage

Pair = tuple[int | None, int | None]


def parts(text: str) -> list[str]:
    return _split(text)[0]


def droppings(text: str) -> list[Rewording]:
    """List the rewordings that each drop one part."""
    own = parts(text)
    return [Rewording(part, "", _nth(own, place)) for place, part in enumerate(own)]


def rewordings(text: str, wanted: str) -> list[Rewording]:
    """List the rewordings that together turn the text into the wanted one, but for its spaces."""
    own, (theirs, gaps) = parts(text), _split(wanted)
    found, passed = [], 0
    for ours, other in _aligned(list(map(_key, own)), list(map(_key, theirs))):
        if ours is not None:
            passed = ours + 1
            if other is None or _key(own[ours]) != _key(theirs[other]):
                put = "" if other is None else theirs[other]
                found.append(Rewording(own[ours], put, _nth(own, ours)))
        elif other is not None:
            previous, nth = (own[passed - 1], _nth(own, passed - 1)) if passed else ("", 0)
            following = "".join(own[passed : passed + 1])
            around = gaps[other], gaps[other + 1]
            found.append(
                Rewording("", theirs[other], nth, previous, following, around, _nth(theirs, other))
            )
    return found


def reworded(text: str, changes: Sequence[Rewording]) -> tuple[str, set[Rewording]]:
    """Make the rewordings whose parts the text has. Return the result, and those that were made."""
    own, gaps = _split(text)
    places: dict[tuple[str, int], int] = {(_key(p), _nth(own, n)): n for n, p in enumerate(own)}
    kept, made = list(own), set()
    put_before: dict[int, dict[object, Rewording]] = defaultdict(dict)
    for each in changes:
        if each.find:
            if (place := places.get((_key(each.find), each.nth))) is None:
                continue
            kept[place] = each.put
        else:
            place = places.get((_key(each.previous), each.nth)) if each.previous else -1
            place = places.get((_key(each.following), 0)) if place is None else place + 1
            if place is None:
                continue
            # Two cases' prompts may each have given the same part, with other neighbours.
            put_before[place].setdefault((each.put, each.put_nth), each)
        made.add(each)
    written, gap = "", ""
    for place, part in enumerate([*kept, ""]):
        gap = max(gap, gaps[place], key=len)
        for each in put_before[place].values():
            written += (each.gaps[0] or "\n" if written else gaps[0]) + each.put
            gap = each.gaps[1]
        if part:
            written, gap = written + (gap or "\n" * _is_spaced(written) if written else gaps[0]), ""
            written += part
    return written + gaps[-1] if written else "", made


def _is_spaced(text: str) -> bool:
    return not text.endswith(("\u3002", "\uff01", "\uff1f"))


def _split(text: str) -> tuple[list[str], list[str]]:
    """Return a text's parts, and the spaces before each and after the last."""
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    found, gaps = [], [text[:start]]
    for each in _BREAK.finditer(text, start, end):
        part = text[start : each.start()]
        if part and each.end() < end and not _goes_on(part, each[0], text[each.end()]):
            found.append(part)
            gaps.append(each[0])
            start = each.end()
    return ([*found, text[start:end]], [*gaps, text[end:]]) if start < end else ([], [""])


def _goes_on(part: str, gap: str, following: str) -> bool:
    """Tell whether a full stop only ends an abbreviation, or a line break only wraps a sentence."""
    if "\n" not in gap:
        return bool(_ABBREVIATION.search(part))
    is_full = len(part.rpartition("\n")[2]) >= _WRAPPED_FROM and part[-1] not in ".!?:"
    return is_full and gap.count("\n") == 1 and following.islower()


def _key(part: str) -> str:
    """Give a part as it is compared. A stored definition has no secrets, and may be rewrapped."""
    return " ".join(redact(part).split())


def _words(part: str) -> list[str]:
    return re.findall(r"\w+", part.casefold())


def _nth(own: Sequence[str], place: int) -> int:
    return sum(part.split() == own[place].split() for part in own[:place])


def _aligned(own: Sequence[str], theirs: Sequence[str]) -> Iterator[Pair]:
    for action, *ends in SequenceMatcher(None, own, theirs, autojunk=False).get_opcodes():
        ours, others = range(*ends[:2]), range(*ends[2:])
        yield from (
            _paired(own, theirs, ours, others) if action == "replace" else zip_longest(ours, others)
        )


def _paired(
    own: Sequence[str], theirs: Sequence[str], ours: range, others: range
) -> Iterator[Pair]:
    """Pair the parts of an edited passage: those that read most alike, and then by their order."""
    scores = (
        (SequenceMatcher(None, _words(own[a]), _words(theirs[b])).ratio(), a, b)
        for a in (ours if len(ours) * len(others) <= _MOST_COMPARED else ())
        for b in others
    )
    score, a, b = max(scores, default=(0, 0, 0))
    if score >= _ALIKE:
        yield from _paired(own, theirs, range(ours.start, a), range(others.start, b))
        yield a, b
        yield from _paired(own, theirs, range(a + 1, ours.stop), range(b + 1, others.stop))
    elif len(ours) == len(others):
        yield from zip(ours, others, strict=True)
    else:
        yield from (*zip_longest((), others), *zip_longest(ours, ()))

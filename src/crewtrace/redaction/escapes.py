"""Reads text through its percent and JSON escapes, and maps what is found back to the text."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from crewtrace.redaction.marks import TextSpan

_CODE = "(?:[2-7][0-9A-Fa-f]|0[9ADad])"  # printable ASCII, tabs and line breaks
_DEEPEST = 3
_PERCENT = re.compile(f"%{_CODE}")
_JSON = re.compile(r"\\(?:/|u00[2-7])")
PREFILTER = f"{_PERCENT.pattern}|{_JSON.pattern}"
# A form spells a space as +, which matters after JSON's colon and comma.
_ESCAPE = re.compile(
    rf"(?:%|\\{{1,8}}u00)(?P<code>{_CODE})|\\{{1,8}}/|\+(?:(?<=%3[Aa]\+)|(?<=%2[Cc]\+))"
)


class Reading(NamedTuple):
    text: str
    original: Callable[[TextSpan], TextSpan]


def readings(text: str) -> list[Reading]:
    """Give the text as it is, and then with each layer of escapes decoded."""
    found = [Reading(text, _same)]
    while len(found) <= _DEEPEST and are_in(found[-1].text):
        found.append(_decoded(found[-1]))
    return found


def _same(span: TextSpan) -> TextSpan:
    return span


def are_in(text: str) -> bool:
    return bool(("%" in text and _PERCENT.search(text)) or ("\\" in text and _JSON.search(text)))


def _decoded(outer: Reading) -> Reading:
    places: list[int] = []  # of the decoded characters
    saved = [0]  # how much shorter the text is after each

    def decode(escape: re.Match[str]) -> str:
        places.append(escape.start() - saved[-1])
        saved.append(saved[-1] + len(escape[0]) - 1)
        if escape["code"]:
            return chr(int(escape["code"], 16))
        return " " if escape[0] == "+" else "/"

    def original(span: TextSpan) -> TextSpan:
        start, end = (place + saved[bisect_left(places, place)] for place in span)
        return outer.original((start, end))

    return Reading(_ESCAPE.sub(decode, outer.text), original)

"""Keeps right-to-left text in its own order when it stands in an English sentence."""

from __future__ import annotations

import re
from collections.abc import Iterable

from markupsafe import Markup

from crewtrace.text import one_line, printable

_RTL = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
_RTL_LETTER = re.compile(f"[{_RTL}]")
_BEFORE_ENGLISH = re.compile(f"(?<=[{_RTL}])(?=[^A-Za-z{_RTL}]+[A-Za-z])")
_QUOTED = re.compile(r'("(?:[^"\\\n]|\\.)*")')
_RTL_ISOLATE, _END_ISOLATE, _LTR_MARK = "\u2067", "\u2069", "\u200e"


class Ordered(str):
    """Printable text whose bidirectional controls are crewtrace's own, and must not be escaped."""

    __slots__ = ()


def line(text: str, width: int = 80) -> str:
    """Fit text on one line, in the direction of most of its letters."""
    text = one_line(text, width)
    if text.isascii() or not _RTL_LETTER.search(text):
        return text
    if _is_rtl(text):
        return Ordered(_isolated(text))
    pieces = _QUOTED.split(text)
    # Without the mark, the 3 of "called NAME 3 times" would join the name and move in front of it.
    return Ordered(
        "".join(
            _isolated(piece) if n % 2 and _is_rtl(piece) else _BEFORE_ENGLISH.sub(_LTR_MARK, piece)
            for n, piece in enumerate(pieces)
        )
    )


def passage(text: str) -> str:
    """Give each right-to-left string of JSON its direction, with no mark that gets copied."""
    if not (text.startswith(("{", "[")) and _RTL_LETTER.search(text)):
        return text
    return Markup().join(
        Markup('<bdi dir="rtl">{}</bdi>').format(piece) if n % 2 and _is_rtl(piece) else piece
        for n, piece in enumerate(_QUOTED.split(printable(text)))
    )


def joined(separator: str, lines: Iterable[str]) -> str:
    """Join the results of `line`, each of which keeps its own direction."""
    return Ordered(separator.join(lines))


def _is_rtl(text: str) -> bool:
    return 2 * len(_RTL_LETTER.findall(text)) > sum(map(str.isalpha, text))


def _isolated(text: str) -> str:
    return f"{_RTL_ISOLATE}{text}{_END_ISOLATE}"

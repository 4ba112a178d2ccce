r"""Makes \w, \W, \b and \B work in any script. RE2's know only ASCII, and it has no lookaround.

Each character of the text is put between two others, which are `_` if it is part of a word. Each
piece of the pattern is made to take three characters. RE2's own \b then holds where it should.
"""

from __future__ import annotations

import re

from crewtrace.rules.words import UNSPACED
from crewtrace.store.sql_text import literal

_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)"
SET = r"\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]"
_PIECES = re.compile(
    r"(?P<syntax>\(\?(?:P?<\w+>|[\w-]*[:)])|\{\d+(?:,\d*)?\}|[()|?*+^$]|\\[AzbB])"
    rf"|\\Q(?P<quoted>.*?)(?:\\E|\Z)|{SET}|{_ESCAPE}|.",
    re.S,
)
_WORD = r"[\pL\pN\pM_]"
_ANY = "(?s:.)"
_BEFORE = {r"\w": "_", r"\W": "[^_]"}  # what stands before a character of each class
_PADDINGS = {
    f"({_ANY})": r"\1\1\1",
    f"({_WORD}){_ANY}{_ANY}": r"_\1_",
    # In a script with no spaces, a word may end at any letter.
    f"__([{UNSPACED}])": r" _\1",
    f"([{UNSPACED}])__": r"\1 _",
}


def is_about_words(pattern: str) -> bool:
    pieces = (piece[0] for piece in _PIECES.finditer(pattern) if piece["quoted"] is None)
    return any(re.fullmatch(r"\\[wWbB]", e) for p in pieces for e in re.findall(r"(?s)\\.", p))


def padded_text(text: str) -> str:
    for found, padded in _PADDINGS.items():
        text = f"regexp_replace({text}, {literal(found)}, {literal(padded)}, 'g')"
    return text


def padded_pattern(pattern: str) -> str:
    return rf"\A(?s:...)*(?:{_PIECES.sub(_padded_piece, pattern)})"


def _padded_piece(piece: re.Match[str]) -> str:
    if piece["syntax"]:
        return piece[0]
    if piece["quoted"] is not None:
        return "".join(_unit(_ANY, rf"\x{{{ord(each):x}}}") for each in piece["quoted"])
    if piece[0] in _BEFORE:
        return _unit(_BEFORE[piece[0]], _ANY)
    return _padded_set(piece[0]) if piece[0].startswith("[") else _unit(_ANY, piece[0])


def _padded_set(members: str) -> str:
    classes = [each for each in _BEFORE if each in re.findall(r"(?s)\\.", members)]
    if not classes:
        return _unit(_ANY, members)
    # With a class that has no members in their place, a `-` beside one still stands for itself.
    rest = re.sub(r"(?s)\\.", lambda e: r"\P{Any}" if e[0] in _BEFORE else e[0], members)
    if members.startswith("[^"):
        return _unit(r"\P{Any}" if classes[1:] else _BEFORE[classes[0].swapcase()], rest)
    units = [_unit(_ANY, rest), *(_unit(_BEFORE[each], _ANY) for each in classes)]
    return f"(?:{'|'.join(units)})"


def _unit(before: str, character: str) -> str:
    return f"(?:{before}{character}{_ANY})"

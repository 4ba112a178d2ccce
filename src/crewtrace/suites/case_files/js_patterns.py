"""Rewrites a JavaScript pattern with no flags as RE2, for the places where the two differ."""

from __future__ import annotations

import re

_ESCAPE = r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)"
_PIECES = re.compile(
    r"\[(?P<not>\^?)(?P<set>(?:\\.|[^\]\\])*)]|(?P<repeated>(?:\\[bB]|[$^])(?:[*+?]|\{\d))"
    rf"|{_ESCAPE}|\(\?<?.|.",
    re.S,
)
_SPACE = r"\s\v\pZ\x{feff}"
_ANYTHING = "(?s:.)"
_OUTSIDE_SETS = {
    ".": r"[^\n\r\p{Zl}\p{Zp}]",
    r"\s": f"[{_SPACE}]",
    r"\S": f"[^{_SPACE}]",
    "[^]": _ANYTHING,
    r"[\s\S]": _ANYTHING,
    r"[\S\s]": _ANYTHING,
}
_IN_SETS = {r"\s": r"\v\x{feff}\pZ\s", r"\b": r"\x08", "[": r"\["}
_SAME_LETTERS = "dDwWbBfnrtv"
_ASTRAL = re.compile(r"[\U00010000-\U0010ffff]")


class Unsupported(ValueError):
    """Says what about a pattern RE2 cannot do."""


def escaped(text: str) -> str:
    """Give a pattern that matches just this text."""
    if text.isspace():  # a rule takes no blank text
        return "".join(rf"\x{{{ord(each):x}}}" for each in text)
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def as_re2(pattern: str) -> str:
    return _PIECES.sub(_piece, pattern)


def _piece(match: re.Match[str]) -> str:
    piece = match[0]
    if piece in _OUTSIDE_SETS:
        return _OUTSIDE_SETS[piece]
    if match["repeated"]:
        raise Unsupported(f"JavaScript cannot repeat a position, as in {piece}")
    if match["set"] is not None:
        if not match["set"] or _ASTRAL.search(piece):
            raise Unsupported("JavaScript reads an empty set, or an emoji in a set, otherwise")
        members = re.sub(rf"(?s){_ESCAPE}|\[", lambda m: _member(m[0]), match["set"])
        return f"[{match['not']}{members}]"
    if piece.startswith("(?"):
        if piece in ("(?=", "(?!", "(?<=", "(?<!"):
            raise Unsupported(f"RE2 has no lookaround, such as {piece}")
        if piece != "(?:" and not piece.startswith("(?<"):
            raise Unsupported(f"JavaScript has no flags such as {piece})")
        return piece.replace("(?<", "(?P<")
    return _escape(piece) if piece.startswith("\\") else piece


def _member(piece: str) -> str:
    return _IN_SETS.get(piece) or _escape(piece)


def _escape(piece: str) -> str:
    if len(piece) > 2 and not 0xD800 <= int(piece[2:], 16) <= 0xDFFF:
        return rf"\x{{{piece[2:]}}}"
    letter = piece[1:2]
    if not letter.isascii() or letter.isspace():
        return letter
    if letter.isalnum() and letter not in _SAME_LETTERS:
        raise Unsupported(f"RE2 reads {piece} otherwise, or not at all")
    return piece

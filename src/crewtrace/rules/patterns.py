"""Adapts the RE2 patterns of `matches` to normalised text."""

from __future__ import annotations

import json
import re

from crewtrace.rules.normalise import INVISIBLE, Forms, folded
from crewtrace.rules.word_patterns import SET, is_about_words, padded_pattern, padded_text
from crewtrace.store.sql_text import literal

_CODES = re.compile(r"((?:\\u[0-9a-fA-F]{4})+)|\\.", re.S)
_PIECES = re.compile(
    rf"(?P<quoted>\\Q.*?(?:\\E|$))|\\.|(?P<set>{SET})"
    rf"|[{INVISIBLE}](?=[?*+{{])|(?P<letters>(?:(?![{INVISIBLE}][?*+{{])[^\\\[(){{}}|?*+.^$])+)",
    re.S,
)
_DIGITS = {r"\d": r"\p{Nd}", r"\D": r"\P{Nd}"}
_ASKS_FOR_CHARACTERS = re.compile(rf"\\x|\\p\{{?[CM]|\[:\^ascii:]|[{INVISIBLE}]")


def normalised(pattern: str) -> str:
    """Fold the characters that stand for themselves, as the text's are folded."""
    return _PIECES.sub(_folded_piece, without_codes(pattern))


def without_codes(pattern: str) -> str:
    return _CODES.sub(_characters, pattern)


def matches(text: Forms, pattern: str) -> str:
    """Give SQL that is TRUE if the pattern matches the text."""
    pattern = normalised(pattern)
    tried = [text.read, text.escaped]  # a pattern may have been written for JSON as it is spelt
    if _ASKS_FOR_CHARACTERS.search(pattern):
        tried.append(text.unfolded)
    if r"\\" in _syntax(pattern):
        tried.append(text.stored)
    return " OR ".join(found_in(form, pattern) for form in tried)


def found_in(text: str, pattern: str) -> str:
    """Give SQL for whether a normalised pattern is found, with words and digits of any script."""
    wide = re.sub(r"(?s)\\Q.*?(?:\\E|\Z)|\\.", lambda e: _DIGITS.get(e[0], e[0]), pattern)
    if not is_about_words(pattern):
        return f"regexp_matches({text}, {literal(wide)})"
    is_ascii = f"strlen({text}) = length({text})"
    return (
        f"CASE WHEN {is_ascii} THEN regexp_matches({text}, {literal(pattern)}) "
        f"ELSE regexp_matches({padded_text(text)}, {literal(padded_pattern(wide))}) END"
    )


def reaches_the_end(pattern: str) -> bool:
    return bool({"$", r"\z"} & _syntax(pattern))


def is_for_one_value(pattern: str) -> bool:
    """Tell whether it is anchored, and not to the bracket that JSON begins or ends with."""
    is_anchored = bool({"^", "$", r"\A", r"\z"} & _syntax(pattern))
    return is_anchored and not re.search(r"\^\\[\[{]|[\]}](?<=\\.)\$", pattern)


def _syntax(pattern: str) -> set[str]:
    return set(re.findall(rf"\\.|{SET}|[$^]", pattern))


def _characters(match: re.Match[str]) -> str:
    """Read JSON's \\u escapes, which RE2 lacks. Half a pair is left for RE2 to refuse."""
    if not match[1] or re.search("[\ud800-\udfff]", text := json.loads(f'"{match[1]}"')):
        return match[0]
    return "".join(rf"\x{ord(each):02x}" if each.isascii() else each for each in text)


def _folded_piece(match: re.Match[str]) -> str:
    if match["set"]:  # it keeps its members, which may be the ends of a range
        members = re.sub(r"(?<!-)[^\x00-\x7f](?!-)", _with_its_fold, match[0])
        return re.sub(r"\w[\u0300-\u036f]+(?!-)", lambda letter: folded(letter[0]), members)
    # An invisible character that stands alone is what the pattern looks for.
    return folded(match[0]) or match[0] if match["letters"] or match["quoted"] else match[0]


def _with_its_fold(match: re.Match[str]) -> str:
    plain = folded(match[0])
    return match[0] if plain == match[0] else match[0] + "".join(map(re.escape, plain))

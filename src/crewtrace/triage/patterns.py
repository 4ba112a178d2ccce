"""Reduces an error's message to a pattern, by masking its ids, numbers, addresses and times.

A message is masked on its own, and not mined from its neighbours as Drain does. So its pattern is
the same in every selection, and a group's key can be linked to and remembered.
"""

from __future__ import annotations

import re
from functools import lru_cache

MASK = "*"
_LONGEST_READ, _LONGEST_PATTERN = 2000, 240

_WORD = re.compile(r"""[a-zA-Z][a-zA-Z+]{1,15}://[^\s'"<>)]+|[^\s'"`(){}\[\]<>,;=]+""")
_VARIES = re.compile(
    r"""\d | \w@\w | :// | ^[~.]{0,2}/\w | ^[A-Za-z]:\\ | /.+/
    | \.(?:com|net|org|io|ai|dev|app|cloud|co|uk|de|eu|gov|edu|internal|local|svc|example|test)
        (?:/|$)
    | ^(?i:localhost | [a-f]{6,} | [a-f]{0,4}(?::[a-f]{0,4}){2,})$
    | ^[a-z]{2,10}[_-](?=.*[a-z])(?=.*[A-Z].*[A-Z])[A-Za-z]{8,}$  # such as req_aBcDeFgH
    """,
    re.VERBOSE,
)
_CALENDAR = (
    r"(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?|Jan(?:uary)?|Feb(?:ruary)?"
    r"|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|(?:Sep(?:tem)?|Octo?|Nov(?:em)?|Dec(?:em)?)"
    r"(?:ber)?)"
)
_UNITS = r"(?i:ms|s|(?:(?:milli)?second|sec|minute|min|hour|day|byte)s?|[kmg]i?b|[ap]m|utc|gmt)"
_ONE = rf"(?:\b{_CALENDAR},? ){{0,2}}\*(?: (?:{_CALENDAR}|{_UNITS})\b)?"
_SEVERAL = re.compile(rf"""{_ONE}(?:[ ,'"]{{1,4}}{_ONE})*""")  # a date, an amount or a list
_TYPE = re.compile(r"^(?:[\w.]+(?:Error|Exception|Timeout): )+")
_PLURAL = re.compile(r"(\* \w+?)s\b")


@lru_cache(maxsize=4096)
def masked(message: str) -> str:
    """Give a message on one line, with a mask for each part that varies."""
    if message.startswith("Traceback (most recent call last)"):
        message = message.rstrip().rpartition("\n")[2]
    words = _WORD.sub(lambda word: _masked_word(word[0]), message[:_LONGEST_READ])
    return _SEVERAL.sub(MASK, " ".join(words.split()))


def pattern(message: str) -> str:
    """Give the part of a masked message that names its cause. Long ones end in quoted content."""
    return masked(message)[:_LONGEST_PATTERN]


@lru_cache(maxsize=4096)
def identity(pattern: str) -> str:
    """Give what two patterns of one cause share, though one has "* item" and one "* items"."""
    return _PLURAL.sub(r"\1", pattern)


def repeats(outer: str, inner: str) -> bool:
    """Tell whether one message passes another on: whole, cut short, or wrapped in more words."""
    return _repeats(masked(outer), masked(inner))


@lru_cache(maxsize=4096)
def _repeats(outer: str, inner: str) -> bool:
    if not (outer and inner):
        return False
    # Where content is withheld, an outer span has only the exception's type.
    return inner.startswith(outer) or _TYPE.sub("", inner)[:60] in outer


@lru_cache(maxsize=4096)
def _masked_word(word: str) -> str:
    bare = word.rstrip(".:!?")
    return MASK + word[len(bare) :] if _VARIES.search(bare) else word

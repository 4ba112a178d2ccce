"""Reduces an error's message to a pattern, by masking ids, numbers, addresses, times and names.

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
_QUOTED = re.compile(
    r"""(?P<key> (?:\{|,\ ?) ['"][^'"]{1,60}['"]:\ ? ) (?=[^'"\ ])  # its value is not text
    | (?P<before> (?:\{|,\ ?) ['"][^'"]{1,60}['"]:\ ? | :\ )? (?<!\w)
      (?: (?P<mark>['"`]) (?P<text>.{0,200}?) (?P=mark)
        | [\u2018\u201c\u201e«] .{1,200}? [\u2019\u201c\u201d»] ) (?!\w)
    """,
    re.VERBOSE,
)
_OF_CODE = re.compile(r"(?:Attribute|Name|Type|Import|ModuleNotFound|UnboundLocal)Error\b")
_TELLING_KEY = re.compile(r"(?i)message|msg|error|type|code|detail|reason|status")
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
    return _without_names(masked(message))[:_LONGEST_PATTERN]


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
def _without_names(message: str) -> str:
    """Mask what is quoted, unless it is a name in the code or a message in its own right."""
    if _OF_CODE.match(message):
        return message

    def mask(quoted: re.Match[str]) -> str:
        if quoted["key"]:
            return quoted[0]
        before, mark, text = (quoted[name] or "" for name in ("before", "mark", "text"))
        is_field = message.startswith("KeyError") and re.fullmatch(r"[a-z_]\w*", text)
        is_sentence = before == ": " and re.search(" [a-z]", text)
        if mark and (is_field or is_sentence or _TELLING_KEY.search(before)):
            return f"{before}{mark}{_without_names(text)}{mark}"
        return f"{before}'{MASK}'"

    return _SEVERAL.sub(MASK, _QUOTED.sub(mask, message))


@lru_cache(maxsize=4096)
def _masked_word(word: str) -> str:
    bare = word.rstrip(".:!?")
    return MASK + word[len(bare) :] if _VARIES.search(bare) else word

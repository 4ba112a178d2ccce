"""Finds values that are beside a sensitive name: `("x-api-key", ...)` and `{name:, value:}`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from crewtrace.redaction import credentials, names
from crewtrace.redaction.assignments import secret_in
from crewtrace.redaction.marks import TextSpan
from crewtrace.redaction.names import Name
from crewtrace.redaction.quotes import BLANKS, QUOTE, quoted

_NEAR = 200  # characters before a name in which its bracket or label is sought
_NEXT_ITEM = re.compile(rf"{QUOTE} ?,{BLANKS}")
_CLOSING = re.compile(rf",?{BLANKS}[\])]")
_FIRST_ITEM = re.compile(r"(?P<outside>[^\[(]?) ?[\[(](?:\s|\\+[nrt])*b?\\*[\"']\Z")
_IDENTIFIER = re.compile(r"[A-Za-z_. -]*")

_IS = rf"(?:{QUOTE})? ?[:=] ?"
_LABEL = re.compile(rf"(?:name|key|header|field){_IS}(?:b?{QUOTE})?(?:[\w/-]*/)?\Z", re.IGNORECASE)
_BETWEEN = rf"(?:{QUOTE})?,?{BLANKS}(?:{QUOTE})?"
_OTHER_FIELD = rf"""\w{{1,20}}{_IS}(?:{QUOTE})?[\w./-]{{1,60}}(?![\w./-]){_BETWEEN}"""
_VALUE = re.compile(
    rf"{_BETWEEN}(?:{_OTHER_FIELD}){{0,2}}?(?:parameter|header)?values?{_IS}"
    rf"(?:\[(?!REDACTED){BLANKS}|\{{{BLANKS}(?:{QUOTE})?string_?value{_IS})?",
    re.IGNORECASE,
)
_VALUE_FIRST = re.compile(
    rf"""value{_IS}b?{QUOTE}([^"'\\\n]+){QUOTE},{BLANKS}(?:{QUOTE})?(?:name|key){_IS}b?{QUOTE}\Z""",
    re.IGNORECASE,
)
_BARE = re.compile(r"""(?:(?i:basic|bearer|token) )?[^\s"'\\,{}()]{1,4096}""")


def values(text: str) -> Iterator[TextSpan]:
    for name in names.found_in(text):
        if text[name.start] == "-":  # a flag
            continue
        if _LABEL.search(text, max(0, name.start - 80), name.start):
            yield from _labelled(text, name)
        elif comma := _NEXT_ITEM.match(text, name.end):
            item = quoted(text, comma.end())
            if item and _is_pair(text, name, *item):
                yield from secret_in(text, name.kind, item[0])


def _labelled(text: str, name: Name) -> list[TextSpan]:
    if label := _VALUE.match(text, name.end):
        string, bare = quoted(text, label.end()), _BARE.match(text, label.end())
        value = string[0] if string else bare and bare.span()
    else:
        earlier = _VALUE_FIRST.search(text, max(0, name.start - 4 * _NEAR), name.start)
        value = earlier and earlier.span(1)
    if not value or credentials.is_filler(text[value[0] : value[1]]):
        return []
    return secret_in(text, name.kind, value)


def _is_pair(text: str, name: Name, value: TextSpan, end: int) -> bool:
    """Tell a name and its value from two names, as in `"required": ["password", "address1"]`."""
    second = text[value[0] : value[1]]
    if text[name.start - 1 : name.start] not in ("'", '"') or credentials.is_filler(second):
        return False
    if credentials.is_random(second[names.scheme_end(second, 0) :], 12):
        return True
    opening = _FIRST_ITEM.search(text[max(0, name.start - _NEAR) : name.start])
    if not (opening and _CLOSING.match(text, end)) or names.kind_of(second):
        return False
    if name.kind in (names.Kind.AUTHORIZATION, names.Kind.COOKIE):
        return True
    if _IDENTIFIER.fullmatch(second):
        return "-" in text[name.start : name.end] and second.isalpha()
    return opening["outside"] != ":" or credentials.is_token(second)

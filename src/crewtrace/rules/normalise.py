"""Normalises text to what a reader sees: JSON escapes decoded, and lookalike characters folded.

Recorded text is normalised in SQL and a rule's own text in Python, from the same patterns.
"""

from __future__ import annotations

import json
import re
import unicodedata
from typing import NamedTuple

from crewtrace.rules.derived_table import DerivedTable
from crewtrace.store.sql_text import literal

# NUL must go before NFC, where DuckDB would drop all that follows it.
INVISIBLE = (
    "\\x00\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069"
    "\ufe00-\ufe0f\ufeff\U000e0000-\U000e007f\U000e0100-\U000e01ef"
)
SPACES = "\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000"
_FOLDS = {
    f"[{INVISIBLE}]": "",
    f"[{SPACES}]": " ",
    "[\u0085\u2028\u2029]": "\n",
    "[\u02bc\u2018-\u201b\uff07]": "'",
    "[\u201c-\u201f\uff02]": '"',
    "[\u2010\u2011]": "-",
}

# To decode some escapes and not others, text is spelt as a JSON string, which doubles every
# backslash. These patterns undo that for the escapes that they know, and the string is parsed.
# Their last group passes over any other escape, so that a match never starts inside one.
_HEX = "[0-9a-fA-F]"
_DOUBLED = r"(?:\\{7}|\\{3}|\\)"  # JSON inside JSON has doubled it already, once or twice
_CODES = (
    rf"{_DOUBLED}(\\u[dD][89abAB]{_HEX}{{2}}){_DOUBLED}(\\u[dD][c-fC-F]{_HEX}{{2}})"
    rf"|{_DOUBLED}(\\u(?:[0-9a-cefA-CEF]{_HEX}|[dD][0-7]){_HEX}{{2}})|(\\{{4}}|\\.)"
)
_LETTERS = r"""\\(\\[bfnrt/])|\\\\(\\["\\])|\\\\(')|(\\.)"""
# Python's repr has escapes of its own. Of the long ones, only invisible characters are likely.
_PYTHONS = {rf"\\x({_HEX}{{2}})": r"\\u00\1", rf"\\U000e0[01]{_HEX}{{2}}": r"\\u200b"}
_HAS_PYTHONS = r"""['"].*\\(?:x|U000e)"""
_KEPT = r"\1\2\3\4"
# Outside JSON, the \n of C:\new is no line break. JSON may be cut, fenced or part of a sentence,
# and a Python repr counts as JSON.
_HAS_JSON = r"""^\s*(?:["']|\[[^"]*,\s*")|[\[{(]\s*["']|"\s*:|(?:[,:] |=)'"""
_HAS_INNER_JSON = r"""[\[{]\\"|"[\[{(][^"]*'"""
_FENCE = "`jsonJSON \r\n"


class Forms(NamedTuple):
    """SQL for the forms of one recorded text."""

    stored: str
    unfolded: str  # with only its \u escapes decoded
    read: str  # as a reader sees it
    escaped: str  # as `read`, but with \n, \" and the like left in; NULL where that is the same
    searched: str  # `read`, followed by `escaped` unless those were surely escapes


def forms(table: DerivedTable, text: str) -> Forms:
    def decoded(text: str, escapes: str, when: str, source: str = "") -> str:
        spelt = f"regexp_replace(to_json({source or text}), {literal(escapes)}, '{_KEPT}', 'g')"
        return table.column(
            f"CASE WHEN {when} THEN json_extract_string({spelt}, '$') ELSE {text} END"
        )

    def escaped_in(text: str, pattern: str) -> str:
        return (
            rf"CASE WHEN contains({text}, '\') THEN regexp_matches({text}, {literal(pattern)}) END"
        )

    unfolded = decoded(text, _CODES, rf"contains({text}, '\u')")
    has_inner = escaped_in(unfolded, _HAS_INNER_JSON)
    has_pythons, as_codes = table.column(escaped_in(unfolded, _HAS_PYTHONS)), unfolded
    for pythons, code in _PYTHONS.items():
        as_codes = f"regexp_replace({as_codes}, {literal(pythons)}, {literal(code)}, 'g')"
    uncoded = decoded(unfolded, _CODES, has_pythons, as_codes)
    once = decoded(uncoded, _LETTERS, escaped_in(uncoded, _HAS_JSON))
    twice = decoded(once, _LETTERS, has_inner)
    read = table.column(folded_sql(twice))
    escaped = table.column(f"CASE WHEN {twice} != {unfolded} THEN {folded_sql(unfolded)} END")
    is_json = f"json_valid(trim({text}, '{_FENCE}')) AND NOT ({has_inner} OR {has_pythons})"
    searched = table.column(
        f"CASE WHEN {escaped} IS NULL THEN {read} WHEN {is_json} THEN {read} "
        f"ELSE {read} || chr(10) || {escaped} END"
    )
    return Forms(text, unfolded, read, escaped, searched)


def folded_sql(text: str) -> str:
    result = text
    for lookalikes, plain in _FOLDS.items():
        result = f"regexp_replace({result}, '{lookalikes}', {literal(plain)}, 'g')"
    is_ascii = f"strlen({text}) = length({text}) AND NOT contains({text}, chr(0))"
    return f"CASE WHEN {is_ascii} THEN {text} ELSE nfc_normalize({result}) END"


def folded(text: str) -> str:
    for lookalikes, plain in _FOLDS.items():
        text = re.sub(lookalikes, plain, text)
    return unicodedata.normalize("NFC", text)


def readings(text: str) -> list[str]:
    """Give each thing that a rule's text may read as. Nobody knows whether it was meant as JSON."""
    found = [_decoded(text, _CODES)]
    as_codes = found[0]
    for pythons, code in _PYTHONS.items():
        as_codes = re.sub(pythons, code, as_codes)
    # A rule about `\n` alone is about those two characters.
    if re.search(r"\w", re.sub(r"\\.", "", found[0])) or re.search(_HAS_JSON, found[0]):
        found.append(_decoded(found[0], _LETTERS))
        found.append(_decoded(_decoded(as_codes, _CODES), _LETTERS))
    if re.search(_HAS_INNER_JSON, found[0]):
        found.append(_decoded(found[-1], _LETTERS))
    return list(dict.fromkeys(map(folded, found)))


def _decoded(text: str, escapes: str) -> str:
    return str(json.loads(re.sub(escapes, _KEPT, json.dumps(text, ensure_ascii=False))))

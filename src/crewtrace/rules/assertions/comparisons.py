"""Compiles each key of a value to a condition on recorded content.

A value of the wrong kind makes a test FALSE, unless the content is banned: see `_unless_odd`.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence

from crewtrace.rules import normalise, patterns, words
from crewtrace.rules.assertions.conditions import Condition
from crewtrace.rules.assertions.messages import value_text
from crewtrace.rules.content import Content, exact_pattern
from crewtrace.rules.quantity import UNBOUNDED, Bounds
from crewtrace.store.sql_text import is_in, literal
from crewtrace.store.user_query import parsed
from crewtrace.text import one_line

_LONGEST_AS_PATTERN = 100  # RE2 is slow with a long one
_LONGEST_SHOWN = 60
_LARGEST = sys.float_info.max
_TRUTHS = {
    True: ("true", "t", "yes", "y", "on", "1", "1.0"),
    False: ("false", "f", "no", "n", "off", "0", "0.0"),
}
SEVERAL = "it is not a single value. Use `contains`, or name one item or field, as in `to.0`"
_WRONG_KIND = "it is of another kind. Have the tool declare its type, or use `matches`"
_NO_NUMBER = "it is not a number. Have the tool take a number, or use `matches`"


def expecting(
    content: Content, label: str, holds: str, expected: str, doubt: str | None = None
) -> Condition:
    def say(actual: str | None) -> str:
        shown = "missing" if actual is None else value_text(parsed(actual), 80)
        return f"{label} is {shown}; expected {expected}"

    doubt = doubt or why_unsure(content, label, expected)
    return Condition(holds, say, content.shown, doubt)


def why_unsure(content: Content, label: str, expected: str, reason: str = _WRONG_KIND) -> str:
    """Give SQL for why a test is NULL: the value is lost, or it cannot be compared."""
    if not content.is_banned:
        return content.why_lost(label)
    whole = f"CAST({content.shown} AS VARCHAR)"
    shown = f"regexp_replace({whole}, '(?s)^(.{{{_LONGEST_SHOWN}}}).+', '\\1…')"
    because = (
        f"CASE WHEN {content.is_collection} THEN {literal(SEVERAL)} ELSE {literal(reason)} END"
    )
    rest = literal(f", which cannot be compared with {expected}: ")
    odd = f"{literal(f'{label} is ')} || {shown} || {rest} || {because}"
    return f"CASE WHEN {content.lost} THEN {content.why_lost(label)} ELSE {odd} END"


def without_value(doubt: str) -> str:
    """Take the recorded value out of what `why_unsure` said, for a place that holds no content."""
    return re.sub(r"(?s) is [^ ].*, which (?=cannot be compared with )", " ", doubt)


def _unless_odd(content: Content, test: str, is_odd: str, plainly: str = "FALSE") -> str:
    """Under a ban, make a test of an odd value TRUE if `plainly`, or else NULL, not FALSE."""
    if not content.is_banned or is_odd == plainly == "FALSE":
        return test
    return f"(({test}) OR CASE WHEN {plainly} THEN TRUE WHEN {is_odd} THEN NULL ELSE FALSE END)"


def is_one_of(content: Content, label: str, choices: Sequence[object], expected: str) -> Condition:
    holds = " OR ".join(f"({_equals(content, each, len(choices) == 1)})" for each in choices)
    return expecting(content, label, holds, expected)


def _equals(content: Content, wanted: object, is_only_choice: bool = True) -> str:
    if wanted is None:
        return content.exactly(f"{content.text} IS NULL")
    if isinstance(wanted, dict | list):
        return _equals_collection(content, wanted, is_only_choice)
    if isinstance(wanted, bool):
        spelt = f"lower({_trimmed(content)})"
        test, spellings = f"{spelt} = '{json.dumps(wanted)}'", [json.dumps(wanted)]
        is_odd = f"NOT {is_in(spelt, ['', '[]', '{}', *_TRUTHS[not wanted]])}"
        plainly = is_in(spelt, _TRUTHS[wanted])
    elif isinstance(wanted, int | float) and abs(wanted) < 2**53:
        test, spellings = _between(content, wanted, wanted), [json.dumps(wanted)]
        is_odd, plainly = _is_no_number(content), "FALSE"
        if wanted in (0, 1):
            plainly = _is_boolean(content, bool(wanted))
            is_odd += f" AND NOT {_is_boolean(content, not wanted)}"
    else:
        spellings = [each.strip() for each in normalise.readings(str(wanted))]
        test = is_in(rf"regexp_replace({content.forms.read}, '^\s+|\s+$', '', 'g')", spellings)
        is_odd, plainly = content.is_collection, _spells(content, spellings[0])
    listed = (
        f"contains({_items(content)}, {literal(f'{chr(10)}{s}{chr(10)}')})" for s in spellings
    )
    return _unless_odd(content, content.exactly(test), is_odd, " OR ".join([plainly, *listed]))


def _equals_collection(
    content: Content, wanted: dict[object, object] | list[object], is_only_choice: bool
) -> str:
    is_list = isinstance(wanted, list)
    items = enumerate(wanted) if isinstance(wanted, list) else wanted.items()
    size = f"json_array_length({content.json})" if is_list else f"len(json_keys({content.json}))"
    is_so = f"{content.type} = '{'ARRAY' if is_list else 'OBJECT'}'"
    parts = (_equals(content.field(str(key)), item) for key, item in items)
    shape = content.exactly(f"{is_so} AND {size} = {len(wanted)}")
    test = " AND ".join(f"({part})" for part in (shape, *parts))
    can_be_odd = is_only_choice and content.depth and wanted
    is_odd = f"{content.is_something} AND NOT ({is_so})" if can_be_odd else "FALSE"
    return _unless_odd(content, test, is_odd)


def _spells(content: Content, text: str) -> str:
    """Give SQL for whether the value is the boolean or number that a rule's text stands for."""
    for truth, spellings in _TRUTHS.items():
        if text.lower() in spellings:
            return f"{_is_boolean(content, truth)} OR {_is_real(content, text)}"
    return _is_real(content, text) if text.lstrip("-").isdecimal() else "FALSE"


def _is_real(content: Content, whole: str) -> str:
    return f"({content.type} = 'DOUBLE' AND {content.text} = {literal(whole + '.0')})"


def _is_boolean(content: Content, truth: bool) -> str:
    return f"(lower({content.text}) = '{json.dumps(truth)}')"


def _items(content: Content) -> str:
    """Give SQL for a field's items, each on a line of its own. NULL unless it is a list."""
    listed = f"array_to_string(json_extract_string({content.json}, '$[*]'), chr(10))"
    is_list = f"starts_with({content.json}, '[')" if content.depth else "FALSE"
    lines = content.table.column(f"CASE WHEN {is_list} THEN chr(10) || {listed} || chr(10) END")
    return content.table.column(normalise.folded_sql(lines))


def _trimmed(content: Content) -> str:
    return content.table.column(f"trim({normalise.folded_sql(content.text)})")


def _number(content: Content) -> str:
    """Give SQL for the value as a number. Models often send one as text, such as "$1,200"."""
    digits = rf"regexp_replace({normalise.folded_sql(content.text)}, '^\$|,(\d\d\d)', '\1', 'g')"
    return content.table.column(
        f"coalesce(TRY_CAST({content.text} AS DOUBLE), TRY_CAST({digits} AS DOUBLE))"
    )


def _between(content: Content, low: float, high: float) -> str:
    """Give SQL for whether the value is a number in this range. NaN and infinity are not."""
    return f"{_number(content)} BETWEEN {max(low, -_LARGEST):.17e} AND {min(high, _LARGEST):.17e}"


def _is_no_number(content: Content) -> str:
    return f"{content.is_something} AND NOT coalesce(isfinite({_number(content)}), FALSE)"


def is_within(content: Content, label: str, limits: Bounds) -> Condition:
    test = content.exactly(_between(content, limits.low, limits.high))
    holds = _unless_odd(content, test, _is_no_number(content))
    doubt = why_unsure(content, label, f"`{limits}`", _NO_NUMBER)
    return expecting(content, label, holds, str(limits), doubt)


def contains(content: Content, label: str, text: str) -> Condition:
    found, _ = _search(content, text)
    return expecting(
        content, label, found, f"it to contain {value_text(text)}", content.why_lost(label)
    )


def excludes(content: Content, label: str, text: str) -> Condition:
    found, excerpt = _search(content, text)
    # One item may have the text, and another be just what is banned.
    has_others = f"json_array_length({content.json}) > 1" if content.depth else "FALSE"
    return Condition(
        _unless_odd(content, f"NOT ({found})", has_others),
        lambda near: f"{label} contains {value_text(text)}: …{one_line(near)}…",
        excerpt,
        why_unsure(content, label, f"`excludes: {one_line(text, 40)}`"),
    )


def _search(content: Content, text: str) -> tuple[str, str]:
    """Give SQL for whether the text is there in any letter case, and for what stands around it."""
    forms, readings = content.forms, normalise.readings(text)
    if not readings[0].strip():  # it asks for the very characters that a reader does not see
        searches = [(forms.unfolded, text), (forms.stored, text)]
    else:
        searches = [(forms.searched, each) for each in readings]
        if "\\" in readings[0]:
            searches += [(forms.escaped, readings[0]), (forms.stored, text)]
    found = [_search_in(*each) for each in searches]
    around = "".join(f"WHEN {test} THEN substr({onward}, 1, 78) " for test, onward in found)
    return content.somewhere(" OR ".join(test for test, _ in found)), f"CASE {around}END"


def _search_in(form: str, text: str) -> tuple[str, str]:
    if len(text) > _LONGEST_AS_PATTERN:
        position = f"strpos(lower({form}), lower({literal(text)}))"
        return f"{position} > 0", f"substr({form}, greatest({position} - 30, 1))"
    # Far quicker than `lower`. RE2 alone would not pair the Turkish İ with i.
    letters = "".join("[iİ]" if each in "iIİ" else exact_pattern(each) for each in text)
    return (
        f"regexp_matches({form}, '(?i){letters}')",
        f"regexp_extract({form}, '(?is).{{0,30}}{letters}.{{0,78}}', 0)",
    )


def matches(content: Content, label: str, pattern: str) -> Condition:
    # What was cut off may undo a match that reaches for the end.
    reach = content.exactly if patterns.reaches_the_end(pattern) else content.somewhere
    holds = reach(patterns.matches(content.forms, pattern))
    if patterns.is_for_one_value(pattern):  # any other finds an item in the list's JSON
        lines = f"trim({_items(content)}, chr(10))"
        of_item = patterns.found_in(lines, "(?m)" + patterns.normalised(pattern))
        plainly = f"{content.is_collection} AND NOT {content.lost} AND {of_item}"
        holds = _unless_odd(content, holds, content.is_collection, plainly)
    shown = f"/{one_line(pattern)}/"
    return expecting(
        content, label, holds, f"it to match {shown}", why_unsure(content, label, shown)
    )


def has_words(content: Content, label: str, limits: Bounds) -> Condition:
    least = content.table.column(words.word_count(content.uncut))
    most = f"CASE WHEN {content.cut} THEN {UNBOUNDED} ELSE {least} END"

    def say(found: dict[str, int]) -> str:
        if found["is_cut"]:
            amount = f"was cut at the size limit, and the part that is left has {found['n']:,}"
            return f"{label} {amount} words already; expected {limits}"
        return f"{label} has {found['n']:,} words; expected {limits}"

    actual = f"{{'n': {least}, 'is_cut': {content.cut}}}"
    return Condition(limits.holds(least, most), say, actual, content.why_lost(label))

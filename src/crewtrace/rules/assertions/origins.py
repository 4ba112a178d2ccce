"""Compiles an argument's `from`: its value is in the run's inputs, or in an earlier result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.rules import normalise, words
from crewtrace.rules.assertions.call_table import CallTable
from crewtrace.rules.assertions.comparisons import expecting, why_unsure
from crewtrace.rules.assertions.conditions import Condition
from crewtrace.rules.assertions.messages import names_text
from crewtrace.rules.assertions.values import Value, field_conditions, field_paths
from crewtrace.rules.content import Content, exact_pattern, key_spellings
from crewtrace.rules.derived_table import DerivedTable
from crewtrace.rules.field_names import EVERY, json_path
from crewtrace.rules.lookups import ALWAYS, BEFORE, BEGUN, Lookup, PhraseLookup
from crewtrace.rules.missing_data import UNENDED_CALL
from crewtrace.rules.scope import SUCCEEDED, Scope
from crewtrace.store.sql_text import literal
from crewtrace.text import one_line

_INPUTS = "inputs"
# Around each value at a path of JSON, and after each label in text, such as `currency: `.
_FIRST, _LAST, _LABELLED = "\x04", "\x05", "\x06"
_EMPTY = "\x07"  # stands for an empty value, which any text would contain


class _Gave(NamedTuple):
    """SQL for whether one origin gave the value."""

    holds: str
    doubt: str


def argument_conditions(table: CallTable, fields: Mapping[str, Value]) -> list[Condition]:
    table.scope.check_arguments(field_paths(fields), table.tools)
    return list(field_conditions(fields, table.arguments(), "", partial(_came_from, table)))


def _came_from(table: CallTable, origins: Sequence[str], value: Content, label: str) -> Condition:
    answers = [_gave(table, origin, value) for origin in origins]
    found = " OR ".join(answer.holds for answer in answers)
    if value.is_banned:  # one of its items may have come from there
        found += f" OR nullif({value.is_collection}, TRUE)"
    expected = f"a value from {names_text(origins)}"
    theirs = "".join(f"WHEN ({each.holds}) IS NULL THEN {each.doubt} " for each in answers)
    doubt = (
        f"CASE WHEN {value.lost} THEN {value.why_lost(label)} {theirs}"
        f"ELSE {why_unsure(value, label, expected)} END"
    )
    holds = f"CASE WHEN NOT {value.lost} THEN {value.text} IS NOT NULL AND ({found}) END"
    return expecting(value, label, holds, expected, doubt)


def _gave(table: CallTable, origin: str, value: Content) -> _Gave:
    scope = table.scope
    name, path = _split(scope, origin)
    if path and "" in path.split("."):
        raise CrewtraceError(f"`from` has an empty step in '{one_line(path)}'. Write tool.field")
    paths = [(path,)] if path else []
    if name.lower() == _INPUTS:
        kickoffs = scope.plan.kickoffs(with_earlier_parts=True)
        runs = f"(SELECT *, coalesce(root_span_id, '') AS span_id FROM {kickoffs})"
        rows = DerivedTable(runs, "run_id, span_id, start_ns, inputs, inputs_cut")
        source = Content.of_text(rows, "inputs", "inputs_cut")
        scope.check_fields(paths, "input", source)
        timing = BEGUN if scope.plan.is_grouped else ALWAYS  # a later turn's inputs came too late
        tool, succeeded, label = None, "TRUE", "an input"
    else:
        source = Content.of_result(table.calls_of(name))
        scope.check_results(paths, [name])
        tool, timing, succeeded, label = name, BEFORE, SUCCEEDED, f"the result of {one_line(name)}"
    text = _at_path(source, path) if path else source.forms.searched
    phrase = f"CASE {value.key} WHEN '' THEN '{_EMPTY}' ELSE {value.key} END"
    keys = value.table.column(words.delimited(phrase)), source.table.column(words.delimited(text))
    lookup = table.join(PhraseLookup, source.table, tool, timing, keys)
    if path:
        lookup.frames = (_FIRST, _LAST), (_LABELLED, "")
    surely = lookup.find(succeeded).exists
    why = f"CASE WHEN {succeeded} THEN {source.why_lost(label)} ELSE {literal(UNENDED_CALL)} END"
    unread = table.join(Lookup, source.table, tool, timing).find(
        f"coalesce({succeeded} AND {source.lost} OR ({succeeded}) IS NULL, FALSE)", why
    )
    if tool is None:
        return _Gave(f"({surely} OR nullif({unread.exists}, TRUE))", unread.doubt)
    return _Gave(table.exists(surely, unread.exists, timing), unread.doubt)


def _split(scope: Scope, origin: str) -> tuple[str, str]:
    """Split a tool's name from the path. The name may have a dot in it."""
    dotted = [name for name in scope.vocabulary.used("tool") if "." in name]
    for name in sorted(dotted, key=len, reverse=True):
        if f"{origin}.".startswith(f"{name}."):
            return name, origin[len(name) + 1 :]
    tool, _, path = origin.partition(".")
    return tool, path


def _at_path(source: Content, path: str) -> str:
    """Give SQL for the source's text, marked where the path leads."""
    column = source.table.column
    lists = ", ".join(each for way in key_spellings(path) for each in _lists_at(source, way))
    joined = f"array_to_string(flatten([[''], {lists}, ['']]), '{_LAST}{_FIRST}')"
    whole = rf"regexp_replace({joined}, '({_FIRST}-?\d+)\.0{_LAST}', '\1{_LAST}', 'g')"
    values = f"replace({whole}, '{_FIRST}{_LAST}', '{_FIRST}{_EMPTY}{_LAST}')"
    chosen = column(f"CASE WHEN {source.json} IS NULL THEN {source.forms.stored} ELSE {values} END")
    read = normalise.forms(source.table, chosen).searched
    key = exact_pattern(normalise.folded(path.rpartition(".")[2]))
    label = literal(rf"""(?:^|\W){key}['"]?\s*[:=]\s*['"]?""")
    labelled = rf"regexp_replace({read}, {label}, '\0{_LABELLED}', 'g')"
    return f"CASE WHEN {source.json} IS NULL THEN {labelled} ELSE {read} END"


def _lists_at(source: Content, path: str) -> Iterator[str]:
    """Give lists of the values there. The source may be a list of records, and the field a list."""
    keys = path.split(".")
    steps = "".join(
        f"[{key}]" if key.isascii() and key.isdecimal() else json_path([key]) for key in keys
    )
    direct, *others = (
        f"json_extract_string({source.json}, {literal(each)})"
        for each in (f"${steps}", f"$[*]{steps}", f"${steps}[*]")
    )
    yield direct if EVERY in keys else f"[{direct}]"
    yield from others

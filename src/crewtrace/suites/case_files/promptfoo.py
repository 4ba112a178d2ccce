"""Translates promptfoo's tests: rows with `__expected` columns, and `vars` with `assert`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.suites.case_files import promptfoo_assertions as assertions
from crewtrace.suites.case_files.columns import PROMPTFOO, Columns
from crewtrace.suites.case_files.records import Records
from crewtrace.suites.case_files.translation import Translation, is_blank
from crewtrace.text import one_line

_NOTES = re.compile(r"__metric|__metadata(:.*)?")
_THRESHOLD_OF = re.compile(r"__config:__expected(\d{0,6}):threshold")
_ABOUT_MODELS = ("metadata", "provider", "providers", "prompts")  # the crew takes their place
_HARMLESS_OPTIONS = ("provider", "runSerially", "disableVarExpansion", "disableDefaultAsserts")
_NO_PROMPT = "changes promptfoo's prompt, and a crew has its own"
_REFUSED = {
    "prefix": _NO_PROMPT,
    "suffix": _NO_PROMPT,
    "provideroutput": "stands in for the answer, which here the crew gives",
    "assertscoringfunction": "lets a test pass on a score, and here every assertion must hold",
    "threshold": "lets a test pass on a score, and here every assertion must hold",
}


def wrote(file: Records) -> bool:
    if any(heading.strip().lower().startswith("__expected") for heading in file.headings):
        return True
    return any(
        isinstance(each.fields.get("assert"), list)
        or (isinstance(each.fields.get("vars"), dict) and not file.is_lines)
        for each in file.records
    )


def default_test(file: Records) -> dict[str, Any] | None:
    """Give what a promptfooconfig says of all its tests, or None if the file is not one."""
    if file.beside.keys().isdisjoint({"defaultTest", "prompts", "providers", "scenarios"}):
        return None
    defaults = file.beside.get("defaultTest") or {}
    if file.beside.get("scenarios"):
        raise CrewtraceError(f"{file.path}: promptfoo's `scenarios` are not read. List the tests.")
    if not isinstance(defaults, dict):
        raise CrewtraceError(f"{file.path}: write out `defaultTest` in this file.")
    return defaults


def translated(
    fields: Mapping[str, Any], defaults: Mapping[str, Any], mapped: Columns
) -> Iterator[Translation]:
    """Give a case for the test, or for each combination of its variables that are lists."""
    test, rest, problems = _split(fields, mapped)
    try:
        variables, asserted, expands = _with_defaults(test, defaults, mapped)
    except ValueError as error:
        problems.append(str(error))
    if problems:
        yield Translation({}, problems=problems)
        return
    variables = {name: value for name, value in variables.items() if name not in rest}
    choices = [
        value
        if expands and isinstance(value, list) and value and type(value[0]) is str
        else [value]
        for value in variables.values()
    ]
    for chosen in itertools.product(*choices):
        inputs = dict(zip(variables, chosen, strict=True))
        case = Translation(dict(rest), str(test.get("description") or ""), inputs)
        known = inputs | rest
        for values in (case.inputs, case.fields):
            for name, value in values.items():
                if not isinstance(value, str) or mapped.meaning(name) == ("ignore",):
                    continue
                if value.startswith("file://"):
                    case.problems.append(
                        f"'{one_line(name, 40)}' names a file. Write its text here"
                    )
                values[name] = assertions.filled(value, known)
        for each in asserted:
            try:
                case.rules += assertions.rules(each, known)
            except ValueError as error:
                case.problems.append(str(error))
        yield case


def _split(
    fields: Mapping[str, Any], mapped: Columns
) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """Part a record into promptfoo's own keys, the other fields, and what cannot be translated."""
    test: dict[str, Any] = {}
    rest, problems, in_cells, thresholds = {}, [], [], {}
    is_structured = isinstance(fields.get("assert"), list) or isinstance(fields.get("vars"), dict)
    for heading, value in fields.items():
        meaning, key = mapped.meaning(heading), heading.strip().lower()
        if meaning == PROMPTFOO or (not meaning and key.startswith("__expected")):
            if cell := "" if value is None else assertions.as_text(value).strip():
                in_cells.append(assertions.from_cell(cell))
        elif key == "$ref":
            problems.append("promptfoo's `$ref` is not followed. Write the test out here")
        elif meaning or not (is_structured or key.startswith("__")):
            rest[heading] = value
        elif is_blank(value) or key in _ABOUT_MODELS or _NOTES.fullmatch(key):
            continue
        elif key in ("vars", "assert", "options", "description", "__description"):
            test[key.lstrip("_")] = value
        elif limit := _THRESHOLD_OF.fullmatch(key):
            thresholds[int(limit[1] or 1)] = value
        elif why := _REFUSED.get(key.lstrip("_")):
            problems.append(_refusal(heading, why))
        else:
            rest[heading] = value
    # promptfoo counts the cells that are filled in, whatever their columns' numbers.
    for number, each in enumerate(in_cells, start=1):
        each |= {"threshold": thresholds[number]} if number in thresholds else {}
    return test | {"in_cells": in_cells}, rest, problems


def _refusal(heading: str, why: str) -> str:
    shown = one_line(heading, 40)
    return f"promptfoo's `{shown}` {why}. To do without it, add `columns: {{{shown}: ignore}}`"


def _with_defaults(
    test: Mapping[str, Any], defaults: Mapping[str, Any], mapped: Columns
) -> tuple[dict[str, Any], list[Any], bool]:
    """Give a test's variables and assertions, and whether lists of values are expanded."""
    for key, kind in (("vars", dict), ("assert", list), ("options", dict)):
        if not all(isinstance(each.get(key) or kind(), kind) for each in (test, defaults)):
            raise ValueError(f"write out promptfoo's `{key}` here, as a file is not read for it")
    options = (defaults.get("options") or {}) | test.get("options", {})
    scoring = {key: defaults.get(key) for key in ("threshold", "assertScoringFunction")}
    for key, value in (options | scoring).items():
        if key not in _HARMLESS_OPTIONS and not is_blank(value) and not mapped.meaning(key):
            raise ValueError(
                _refusal(key, _REFUSED.get(key.lower(), "has no equivalent in crewtrace"))
            )
    shared = [] if options.get("disableDefaultAsserts") else defaults.get("assert") or []
    return (
        (defaults.get("vars") or {}) | test.get("vars", {}),
        [*shared, *test.get("assert", ()), *test["in_cells"]],
        not options.get("disableVarExpansion"),
    )

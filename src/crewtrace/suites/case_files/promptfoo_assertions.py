"""Translates one of promptfoo's assertions to rules that mean the same, or refuses it by name."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from crewtrace.suites.case_files import js_patterns, records
from crewtrace.suites.case_files.translation import Expectation, is_blank
from crewtrace.text import one_line

_CONTAINS = re.compile(r"(i?)contains(?:-(all|any))?")
_MEETS = "Does the output meet this requirement?"
_AGREES = (
    "Is the output factually consistent with the following reference answer? It may say more or "
    "less than the reference, but must not disagree with it. Reference:"
)
_QUESTIONS = {
    "llm-rubric": _MEETS,
    "model-graded-closedqa": _MEETS,
    "factuality": _AGREES,
    "model-graded-factuality": _AGREES,
}
_LIMITS = ("latency", "cost")
_OTHERS = ("equals", "starts-with", "regex", "is-json")
# The rest of promptfoo's types, by the nearest thing that a rule can say.
_NEAREST = {
    "python": "javascript python ruby webhook",
    "reference": "similar levenshtein bleu gleu meteor rouge-n",
    "judge": "agent-rubric answer-relevance classifier context-faithfulness context-recall "
    "context-relevance conversation-relevance g-eval guardrails is-refusal moderation pi "
    "search-rubric trajectory:goal-success",
    "output.matches": "contains-html contains-json contains-sql contains-xml is-html is-sql is-xml",
    "output.words": "word-count",
    "calls": "is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call "
    "skill-used tool-call-f1 trajectory:tool-args-match trajectory:tool-used",
    "sequence": "trajectory:tool-sequence",
    "incomplete_answers": "finish-reason",
    "sql": "trace-error-spans trace-span-count trace-span-duration trajectory:step-count",
    "": "perplexity perplexity-score",
}
_UNTRANSLATED = {kind: key for key, kinds in _NEAREST.items() for kind in kinds.split()}
_KINDS = "|".join([r"i?contains(?:-all|-any)?", *_QUESTIONS, *_LIMITS, *_OTHERS, *_UNTRANSLATED])
_CELL = re.compile(rf"((?:not-)?(?:{_KINDS}))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.S)
_OLD_NAMES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_ITEM = re.compile(r'[\s,]*(?:"((?:\\["\\]|""|[^"])*)"\s*(?=,|\Z)|([^\s,][^,]*))')
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*}}")
_ANY_JSON = {"type": ["object", "array", "string", "number", "boolean", "null"]}
_BARE_JSON = r'^[ \t\r\n]*[\[{"0-9tfn-]'  # `schema` alone would allow a code fence


class _Untranslatable(ValueError):
    """Says what about an assertion has no equivalent."""


def from_cell(cell: str) -> dict[str, Any]:
    """Read an `__expected` cell. One that names no type is the whole of the expected output."""
    old, colon, rest = cell.partition(":")
    if colon and old in _OLD_NAMES:
        return {"type": _OLD_NAMES[old], "value": rest.strip()}
    if not (match := _CELL.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    limit = {"threshold": match[2]} if match[2] and match[1].endswith(_LIMITS) else {}
    return {"type": match[1], "value": match[3] and match[3].strip(), **limit}


def rules(assertion: object, variables: Mapping[str, Any]) -> list[Expectation]:
    """Translate an assertion. Raises ValueError, naming it, if it would not mean the same."""
    if not (isinstance(assertion, dict) and isinstance(assertion.get("type"), str)):
        raise ValueError("an item of `assert` has no `type`. Write out a `$ref` or a file here")
    name = assertion["type"]
    kind = name.removeprefix("not-")
    try:
        if not (_CELL.fullmatch(name) or name == "assert-set") or kind in _UNTRANSLATED:
            nearest = _UNTRANSLATED.get(kind)
            hint = f". The nearest is `expect.{nearest}`" if nearest else ""
            raise _Untranslatable(f"crewtrace has no such assertion{hint}")
        unread = ["transform", "contextTransform", "rubricPrompt", "config"]
        unread += ["threshold"] if kind in _QUESTIONS or kind == "assert-set" else []
        if extra := [key for key in unread if not is_blank(assertion.get(key))]:
            raise _Untranslatable(f"its `{extra[0]}` has no equivalent")
        if kind == "assert-set":
            inner = assertion.get("assert")
            found = [
                r
                for e in (inner if isinstance(inner, list) else [inner])
                for r in rules(e, variables)
            ]
        else:
            found = [_rule(kind, assertion, variables, is_negated=kind != name)]
    except (_Untranslatable, js_patterns.Unsupported) as error:
        raise ValueError(f"promptfoo's `{one_line(name, 40)}` is not translated: {error}") from None
    # promptfoo lets an assertion of no weight pass.
    return (
        [rule | {"severity": "warn"} for rule in found] if assertion.get("weight") == 0 else found
    )


def as_text(value: object) -> str:
    """Write a value as JavaScript does, so that 1.0 is `1`."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def filled(text: str, variables: Mapping[str, Any]) -> str:
    """Fill in each `{{name}}` that is a variable with a single value."""

    def value(match: re.Match[str]) -> str:
        found = variables.get(match[1])
        return match[0] if isinstance(found, dict | list | None) else as_text(found)

    return _VARIABLE.sub(value, text)


def _rule(
    kind: str, assertion: Mapping[str, Any], variables: Mapping[str, Any], is_negated: bool
) -> Expectation:
    value = assertion.get("value")
    rule: Expectation
    if contains := _CONTAINS.fullmatch(kind):
        if not contains[2]:
            parts = [_text(value, variables)]
        else:
            items = _items(value) if isinstance(value, str) else value
            parts = [
                _text(e, variables)
                for e in (items if isinstance(items, list) and items else [None])
            ]
        return _contains(parts, bool(contains[1]), contains[2] == "any", is_negated)
    if kind in _LIMITS:
        rule = _limit(kind, assertion.get("threshold"))
    elif kind in _QUESTIONS:
        rule = {"judge": {"question": f"{_QUESTIONS[kind]} {_text(value, variables)}"}}
    elif kind == "is-json":
        rule = _output(schema=_schema(value), matches=_BARE_JSON)
    elif kind == "equals" and isinstance(value, dict | list):
        if "{{" in json.dumps(value) and isinstance(value, list):
            raise _Untranslatable("its list holds a template")
        rule = _output(schema={"const": value}, matches=_BARE_JSON)
    elif kind == "equals":
        rule = _output(equals="" if value == "" else _text(value, variables))
    elif kind == "starts-with":
        rule = _output(matches="^" + js_patterns.escaped(_text(value, variables)))
    else:
        rule = _output(matches=js_patterns.as_re2(_text(value, variables)))
    return {"not": rule} if is_negated else rule


def _output(**tests: object) -> Expectation:
    return {"output": {**tests, "verbatim": True}}


def _contains(parts: list[str], any_case: bool, is_any: bool, is_negated: bool) -> Expectation:
    escaped = list(map(js_patterns.escaped, parts))
    is_plain = not any_case and all(map(str.strip, parts))
    if is_plain and is_negated and (is_any or len(parts) == 1):
        return _output(excludes=parts)
    if is_plain and not is_any:
        rule = _output(contains=parts)
    else:
        flags = "(?i)" * any_case
        rule = _output(matches=[flags + e for e in (["|".join(escaped)] if is_any else escaped)])
    return {"not": rule} if is_negated else rule


def _text(value: object, variables: Mapping[str, Any]) -> str:
    if is_blank(value) or isinstance(value, dict | list):
        raise _Untranslatable("it needs a text as its value")
    text = as_text(value)
    if text.startswith(("file://", "package:")):
        raise _Untranslatable(f"its value is in {one_line(text, 40)}. Write it here")
    unfilled = _VARIABLE.sub(lambda m: "" if filled(m[0], variables) != m[0] else m[0], text)
    if template := re.search(r"\{[{%#].*", unfilled, re.S):
        shown = one_line(template[0], 30)
        raise _Untranslatable(f"only a variable's name can be filled in, and not {shown}")
    if not (text := filled(text, variables)):
        raise _Untranslatable("its variable is empty")
    return text


def _items(text: str) -> list[str]:
    """Split a list at its commas. An item in double quotes may hold some."""
    items = []
    for match in _ITEM.finditer(text):
        if match[2] is None:
            items.append(re.sub(r'\\(["\\])|"(")', r"\1\2", match[1]))
        elif match[2].startswith('"'):
            raise _Untranslatable("a quote in its list is not closed, or text follows it")
        else:
            items.append(match[2].strip())
    return items


def _limit(kind: str, threshold: object) -> Expectation:
    try:
        amount = Decimal(str(threshold))
    except InvalidOperation:
        raise _Untranslatable(f"it needs a threshold, as in `{kind}(5)`") from None
    if kind == "cost":
        return {"cost": f"at most ${amount:f}"}
    return {"duration": f"at most {amount:f}ms"}


def _schema(value: object) -> dict[str, Any]:
    if is_blank(value):
        return _ANY_JSON
    try:
        schema = records.from_json(value) if isinstance(value, str) else value
    except ValueError:
        schema = None
    if not isinstance(schema, dict):
        raise _Untranslatable("its schema must be written here, as JSON")
    if re.search(r'"format": "', json.dumps(schema)):
        raise _Untranslatable("a schema's `format` is not checked. Use `pattern`")
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema}

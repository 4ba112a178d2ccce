"""A search's tags as SQL. A few describe a run; the rest are those that Jaeger shows on a span."""

from __future__ import annotations

from contextlib import suppress

from pydantic_core import from_json

from crewtrace import conventions as names
from crewtrace.ingest.formats import jaeger
from crewtrace.model.span import STATUS_ERROR, json_text
from crewtrace.store.sql_text import literal

ANY = "*"

_RUN_COLUMNS = {"case": "case_id", "experiment": "experiment", "crew": "name"}
_VERDICTS = {"failed_rule": "fail", "undecided_rule": "undecided"}
_VERDICT_COLUMNS = {
    names.EVALUATION_NAME: "rule",
    names.EVALUATION_LABEL: "verdict",
    names.EVALUATION_VALUE: "CASE verdict WHEN 'pass' THEN '1' WHEN 'fail' THEN '0' END",
    names.EVALUATION_EXPLANATION: "message",
    names.RULE_SEVERITY: "severity",
    names.RULE_SPAN_ID: "span_id",
    "event": literal(names.EVALUATION_EVENT),
}
_SPAN_COLUMNS = {
    "otel.status_description": "status_message",
    names.INPUT_MESSAGES: "input_messages",
    names.OUTPUT_MESSAGES: "output_messages",
    names.SYSTEM_INSTRUCTIONS: "system_instructions",
}
_NUMBERED = {
    "error": ("status_code", {STATUS_ERROR: "true"}),
    "otel.status_code": ("status_code", jaeger.STATUSES),
    "span.kind": ("span_kind", jaeger.KINDS),
}
_STORED_AS = {
    "otel.scope.name": ("origin", "scope"),
    "otel.scope.version": ("origin", "scope_version"),
    "event": ("extras", "name"),
}


def on_run(tags: dict[str, str]) -> list[str]:
    """Conditions on one row of stored_runs."""
    conditions = [_equal(_RUN_COLUMNS[key], v) for key, v in tags.items() if key in _RUN_COLUMNS]
    return conditions + [
        f"run_id IN (SELECT run_id FROM stored_verdicts"
        f" WHERE verdict = '{_VERDICTS[key]}' AND {_equal('rule', rule)})"
        for key, rule in tags.items()
        if key in _VERDICTS
    ]


def on_calls(tags: dict[str, str], within: str) -> list[str]:
    """Further conditions on that row, which have to read spans."""
    if "tool" not in tags:
        return []
    called = f"kind = 'tool' AND {_equal('subject', tags['tool'])}"
    return [f"run_id IN (SELECT run_id FROM stored_spans WHERE {within} AND {called})"]


def on_span(tags: dict[str, str]) -> list[str]:
    """Conditions on one row of stored_spans."""
    about_run = {*_RUN_COLUMNS, *_VERDICTS, "tool"}
    conditions = [
        f"({' OR '.join(_ways(key, value))})"
        for key, value in tags.items()
        if key not in about_run and key not in _VERDICT_COLUMNS
    ]
    if logged := {key: value for key, value in tags.items() if key in _VERDICT_COLUMNS}:
        sent = " AND ".join(f"({' OR '.join(_ways(*pair))})" for pair in logged.items())
        if score := logged.get(names.EVALUATION_VALUE):
            logged[names.EVALUATION_VALUE] = score.removesuffix(".0")
        found = " AND ".join(f"{_VERDICT_COLUMNS[k]} = {literal(v)}" for k, v in logged.items())
        conditions.append(
            f"(({sent}) OR (parent_span_id IS NULL"
            f" AND run_id IN (SELECT run_id FROM stored_verdicts WHERE {found})))"
        )
    return conditions


def _equal(column: str, value: str) -> str:
    return f"{column} IS NOT NULL" if value == ANY else f"{column} = {literal(value)}"


def _ways(key: str, value: str) -> list[str]:
    ways = [_holds(column, key, value) for column in ("attributes", "origin", "extras")]
    ways += [
        f"({column}_key = {literal(key)} AND {column} = {literal(value)})"
        for column in ("arguments", "output")
    ]
    if key in _SPAN_COLUMNS:
        ways.append(f"{_SPAN_COLUMNS[key]} = {literal(value)}")
    if key in _NUMBERED:
        column, words = _NUMBERED[key]
        ways += [f"{column} = {n}" for n, word in words.items() if word.lower() == value.lower()]
    if key in _STORED_AS:
        ways.append(_holds(*_STORED_AS[key], value))
    return ways


def _holds(column: str, key: str, value: str) -> str:
    """Stored JSON has one spelling, so a pair is found as text, with no parsing or path syntax."""
    spellings = [json_text(value)]
    with suppress(ValueError):
        parsed = from_json(value, allow_inf_nan=False)
        if not isinstance(parsed, str):
            forms = [json_text(parsed), *([f"{parsed}.0"] if type(parsed) is int else [])]
            spellings += [form + end for form in forms for end in ",}"]
    pairs = (literal(f"{json_text(key)}:{spelling}") for spelling in spellings)
    return f"({' OR '.join(f'strpos({column}, {pair}) > 0' for pair in pairs)})"

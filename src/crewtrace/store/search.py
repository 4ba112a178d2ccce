"""Queries traces for a viewer: services, operations, and a search by Jaeger's tags.

A reader holds up folds, so each opens the store itself, for a bounded number of traces.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from pydantic_core import from_json

from crewtrace import conventions as names
from crewtrace.ingest.formats import jaeger
from crewtrace.ingest.formats.jaeger import NO_SERVICE
from crewtrace.model.span import LATEST_NS, STATUS_ERROR, Span, json_text
from crewtrace.store.database import reading
from crewtrace.store.export import whole_traces
from crewtrace.store.protocol import Store
from crewtrace.store.selection import ANY, Selection
from crewtrace.store.sql_text import literal

TRACES_READ = 10_000  # in one read; lists of names and dependencies come from the newest so many
MOST_NAMES = 2000
_TRACES_LOADED = 50

_SERVICE = f"""coalesce(json_extract_string(origin, '$.resource."service.name"'), '{NO_SERVICE}')"""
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


@dataclass(frozen=True)
class TraceSearch:
    """A search for traces with one of the selected runs, and one span that meets all the rest."""

    runs: Selection
    service: str
    operation: str
    tags: dict[str, str]
    start_ns: int
    end_ns: int
    shortest_ns: int | None
    longest_ns: int | None
    limit: int


class Operation(NamedTuple):
    name: str
    kind: str


class Dependency(NamedTuple):
    """The number of times that a span of one service is the parent of a span of another."""

    parent: str
    child: str
    calls: int


def find_services(store: str | None) -> list[str]:
    with reading(store) as db:
        origins = f"SELECT DISTINCT origin FROM stored_spans WHERE {_recent(db)}"
        query = f"SELECT DISTINCT {_SERVICE} AS service FROM ({origins}) AS origins"
        return [name for (name,) in db.rows(f"{query} ORDER BY service LIMIT {MOST_NAMES}")]


def find_operations(store: str | None, service: str) -> list[Operation]:
    with reading(store) as db:
        rows = db.rows(
            f"SELECT DISTINCT name, span_kind FROM stored_spans WHERE {_recent(db)}"
            f" AND {_of_service(service)} ORDER BY name, span_kind LIMIT {MOST_NAMES}"
        )
    return [Operation(name, jaeger.KINDS.get(kind, "")) for name, kind in rows]


def find_dependencies(store: str | None, start_ns: int, end_ns: int) -> list[Dependency]:
    with reading(store) as db:
        spans = (
            "SELECT trace_id, span_id, coalesce(parent_span_id, outer_span_id) AS above,"
            f" {_SERVICE} AS service FROM stored_spans"
            f" WHERE {_recent(db, end_ns)} AND start_ns >= {start_ns}"
        )
        rows = db.rows(
            f"SELECT p.service AS caller, c.service AS callee, count(*) FROM ({spans}) AS c"
            f" JOIN ({spans}) AS p ON c.trace_id = p.trace_id AND c.above = p.span_id"
            " WHERE c.service <> p.service GROUP BY p.service, c.service"
            f" ORDER BY caller, callee LIMIT {MOST_NAMES}"
        )
    return list(map(Dependency._make, rows))


def find(store: str | None, search: TraceSearch) -> list[str]:
    """Find the ids of the newest traces that match."""
    found: list[str] = []
    newest, size = search.end_ns, min(search.limit * 10, TRACES_READ)
    while len(found) < search.limit:
        with reading(store) as db:
            candidates = (
                "SELECT trace_id, first_ns, last_ns FROM stored_traces"
                f" WHERE first_ns <= {newest} AND last_ns >= {search.start_ns}"
                f" AND {_has_run(replace(search.runs, tools=()))}"
            )
            [(read, oldest, last)] = db.rows(
                "SELECT count(*), min(first_ns), max(last_ns)"
                f" FROM ({candidates} ORDER BY first_ns DESC LIMIT {size}) AS newest"
            )
            if read:
                found += _matching(
                    db, search, f"{candidates} AND first_ns >= {oldest}", oldest, last
                )
        if read < size:
            break
        newest, size = oldest - 1, TRACES_READ
    return found[: search.limit]


def load(store: str | None, trace_ids: list[str]) -> Iterator[list[Span]]:
    for start in range(0, len(trace_ids), _TRACES_LOADED):
        with reading(store) as db:
            spans = whole_traces(db, trace_ids[start : start + _TRACES_LOADED])
        yield from (list(trace) for _, trace in groupby(spans, attrgetter("trace_id")))


def _matching(db: Store, search: TraceSearch, candidates: str, first: int, last: int) -> list[str]:
    """Find the candidates that match. As in Jaeger, one span must meet every condition on spans."""
    within = f"start_ns BETWEEN {max(first, search.start_ns)} AND {min(last, search.end_ns)}"
    conditions = [within, _of_service(search.service), *_tag_conditions(search.tags)]
    if search.operation:
        conditions.append(f"name = {literal(search.operation)}")
    if search.shortest_ns is not None:
        conditions.append(f"end_ns - start_ns >= {search.shortest_ns}")
    if search.longest_ns is not None:
        conditions.append(f"end_ns - start_ns <= {search.longest_ns}")
    # The candidates met every filter on runs but this one, which needs a period to scan.
    called = _has_run(search.runs, f"start_ns BETWEEN {first} AND {last}")
    rows = db.rows(
        f"SELECT trace_id FROM ({candidates}) AS candidates"
        f" WHERE trace_id IN (SELECT trace_id FROM stored_spans WHERE {' AND '.join(conditions)})"
        f" AND {called if search.runs.tools else 'TRUE'}"
        f" ORDER BY first_ns DESC, trace_id LIMIT {search.limit}"
    )
    return [trace_id for (trace_id,) in rows]


def _has_run(runs: Selection, period: str = "TRUE") -> str:
    if runs.sql() == Selection().sql():
        return "TRUE"  # a trace with no run can be found too
    return f"trace_id IN (SELECT trace_id FROM ({runs.sql(period)}))"


def _of_service(service: str) -> str:
    return "TRUE" if service in ("", ANY) else f"{_SERVICE} = {literal(service)}"


def _recent(db: Store, end_ns: int = LATEST_NS) -> str:
    edge = db.rows(
        f"SELECT first_ns FROM stored_traces WHERE first_ns <= {end_ns}"
        f" ORDER BY first_ns DESC LIMIT 1 OFFSET {TRACES_READ - 1}"
    )
    return f"start_ns BETWEEN {edge[0][0] if edge else 0} AND {end_ns}"


def _tag_conditions(tags: dict[str, str]) -> list[str]:
    """Give the conditions for a span to have these tags, as Jaeger shows them."""
    conditions = [
        f"({' OR '.join(_ways(key, value))})"
        for key, value in tags.items()
        if key not in _VERDICT_COLUMNS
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
    """Match a pair in stored JSON as text: it has one spelling, so no parsing or path is needed."""
    spellings = [json_text(value)]
    with suppress(ValueError):
        parsed = from_json(value, allow_inf_nan=False)
        if not isinstance(parsed, str):
            forms = [json_text(parsed), *([f"{parsed}.0"] if type(parsed) is int else [])]
            spellings += [form + end for form in forms for end in ",}"]
    pairs = (literal(f"{json_text(key)}:{spelling}") for spelling in spellings)
    return f"({' OR '.join(f'strpos({column}, {pair}) > 0' for pair in pairs)})"

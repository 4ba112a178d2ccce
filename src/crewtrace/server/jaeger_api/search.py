"""Searches and lists. A reader holds up folds, so each read covers a bounded number of traces."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from crewtrace.ingest.formats.jaeger import KINDS, NO_SERVICE
from crewtrace.model.span import LATEST_NS, Span
from crewtrace.server.jaeger_api import tags
from crewtrace.server.jaeger_api.parameters import Search
from crewtrace.store.database import reading
from crewtrace.store.export import stored_spans
from crewtrace.store.protocol import Store
from crewtrace.store.sql_text import literal

TRACES_READ = 10_000  # in one read; lists of names and dependencies come from the newest so many
MOST_NAMES = 2000
_TRACES_LOADED = 50

_SERVICE = f"""coalesce(json_extract_string(origin, '$.resource."service.name"'), '{NO_SERVICE}')"""


def find_services(store: str | None) -> list[str]:
    with reading(store) as db:
        origins = f"SELECT DISTINCT origin FROM stored_spans WHERE {_recent(db)}"
        query = f"SELECT DISTINCT {_SERVICE} AS service FROM ({origins}) AS origins"
        return [name for (name,) in db.rows(f"{query} ORDER BY service LIMIT {MOST_NAMES}")]


def find_operations(store: str | None, service: str) -> list[tuple[str, str]]:
    """Each span name, with its kind."""
    with reading(store) as db:
        rows = db.rows(
            f"SELECT DISTINCT name, span_kind FROM stored_spans WHERE {_recent(db)}"
            f" AND {_of_service(service)} ORDER BY name, span_kind LIMIT {MOST_NAMES}"
        )
    return [(name, KINDS.get(kind, "")) for name, kind in rows]


def find_dependencies(store: str | None, start_ns: int, end_ns: int) -> list[tuple[str, str, int]]:
    """How often a span of one service is the parent of a span of another."""
    with reading(store) as db:
        spans = (
            "SELECT trace_id, span_id, coalesce(parent_span_id, outer_span_id) AS above,"
            f" {_SERVICE} AS service FROM stored_spans"
            f" WHERE {_recent(db, end_ns)} AND start_ns >= {start_ns}"
        )
        return db.rows(
            f"SELECT p.service AS caller, c.service AS callee, count(*) FROM ({spans}) AS c"
            f" JOIN ({spans}) AS p ON c.trace_id = p.trace_id AND c.above = p.span_id"
            " WHERE c.service <> p.service GROUP BY p.service, c.service"
            f" ORDER BY caller, callee LIMIT {MOST_NAMES}"
        )


def find(store: str | None, search: Search) -> list[str]:
    """The ids of the newest traces that match."""
    found: list[str] = []
    newest, size = search.end_ns, min(search.limit * 10, TRACES_READ)
    while len(found) < search.limit:
        with reading(store) as db:
            candidates = (
                "SELECT trace_id, first_ns, last_ns FROM stored_traces"
                f" WHERE first_ns <= {newest} AND last_ns >= {search.start_ns}"
                f" AND {_has_run(tags.on_run(search.tags))}"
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
            spans = stored_spans(db, trace_ids[start : start + _TRACES_LOADED])
        yield from (list(trace) for _, trace in groupby(spans, attrgetter("trace_id")))


def _matching(db: Store, search: Search, candidates: str, first: int, last: int) -> list[str]:
    """As in Jaeger, one span has to meet every condition on spans."""
    within = f"start_ns BETWEEN {max(first, search.start_ns)} AND {min(last, search.end_ns)}"
    conditions = [within, _of_service(search.service), *tags.on_span(search.tags)]
    if search.operation:
        conditions.append(f"name = {literal(search.operation)}")
    if search.shortest_ns is not None:
        conditions.append(f"end_ns - start_ns >= {search.shortest_ns}")
    if search.longest_ns is not None:
        conditions.append(f"end_ns - start_ns <= {search.longest_ns}")
    calls = tags.on_calls(search.tags, f"start_ns BETWEEN {first} AND {last}")
    rows = db.rows(
        f"SELECT trace_id FROM ({candidates}) AS candidates"
        f" WHERE trace_id IN (SELECT trace_id FROM stored_spans WHERE {' AND '.join(conditions)})"
        f" AND {_has_run(calls and calls + tags.on_run(search.tags))}"
        f" ORDER BY first_ns DESC, trace_id LIMIT {search.limit}"
    )
    return [trace_id for (trace_id,) in rows]


def _has_run(conditions: list[str]) -> str:
    if not conditions:
        return "TRUE"
    return f"trace_id IN (SELECT trace_id FROM stored_runs WHERE {' AND '.join(conditions)})"


def _of_service(service: str) -> str:
    return "TRUE" if service in ("", tags.ANY) else f"{_SERVICE} = {literal(service)}"


def _recent(db: Store, end_ns: int = LATEST_NS) -> str:
    edge = db.rows(
        f"SELECT first_ns FROM stored_traces WHERE first_ns <= {end_ns}"
        f" ORDER BY first_ns DESC LIMIT 1 OFFSET {TRACES_READ - 1}"
    )
    return f"start_ns BETWEEN {edge[0][0] if edge else 0} AND {end_ns}"

"""Merges spans into DuckDB, beside those that their traces already have."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, get_args, get_type_hints

import pyarrow as pa
from duckdb import DuckDBPyConnection

from crewtrace.ingest.content import Definitions
from crewtrace.ingest.rows import trace_rows
from crewtrace.ingest.run_rows import RunRow
from crewtrace.ingest.span_rows import SpanRow, span_from
from crewtrace.model.span import Span
from crewtrace.store.merge import Added, by_trace, keep, session_starts
from crewtrace.store.sql_text import is_among, is_in

_ARROW_TYPES = {str: pa.large_string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class _TraceRow(NamedTuple):
    trace_id: str
    first_ns: int
    last_ns: int
    changed_ns: int


class _Definition(NamedTuple):
    digest: str
    definition: str


@dataclass
class _Earlier:
    """The rows already stored for some traces."""

    rows: dict[str, dict[str, SpanRow]] = field(default_factory=lambda: defaultdict(dict))
    row_ids: dict[tuple[str, str], int] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)
    within: str = "FALSE"  # a time range that holds all of the rows


def merge(connection: DuckDBPyConnection, spans: Iterable[Span]) -> Added:
    """Keep one copy of each span, and work out again each trace that changed.

    Call it inside a transaction. Only rows that differ are rewritten, as deleting frees no space.
    """
    traces = by_trace(spans)
    earlier = _load(connection, traces)
    added, definitions = Added(), Definitions()
    span_rows: list[SpanRow] = []
    run_rows: list[RunRow] = []
    trace_ranges: list[_TraceRow] = []
    stale_rows: list[int] = []
    [(latest,)] = connection.execute("SELECT max(changed_ns) FROM stored_traces").fetchall()
    now = max(time.time_ns(), (latest or 0) + 1)  # the clock may have been set back
    for trace_id, arrived in traces.items():
        stored = earlier.rows.get(trace_id, {})
        kept = {span_id: span_from(row, earlier.definitions) for span_id, row in stored.items()}
        changed = sum(keep(kept, span) for span in arrived.values())
        added += Added(spans=changed, offered=len(arrived))
        if not changed:
            continue
        rows, runs = trace_rows(kept.values(), definitions)
        starts = [row.start_ns for row in rows]
        trace_ranges.append(_TraceRow(trace_id, min(starts), max(starts), now))
        run_rows += runs
        rows = [row for row in rows if row != stored.get(row.span_id)]
        stale_rows += [earlier.row_ids[row[:2]] for row in rows if row.span_id in stored]
        span_rows += rows
        added.runs += len({run.run_id for run in runs} - {row.run_id for row in stored.values()})

    if stale_rows:
        listed = ", ".join(map(str, stale_rows))
        connection.execute(
            f"DELETE FROM stored_spans WHERE {earlier.within} AND rowid IN ({listed})"
        )
    if redone := [trace.trace_id for trace in trace_ranges if trace.trace_id in earlier.rows]:
        for table in ("stored_runs", "stored_traces"):
            connection.execute(f"DELETE FROM {table} WHERE {is_in('trace_id', redone)}")
    _insert(connection, "stored_spans", span_rows)
    _insert(connection, "stored_runs", run_rows)
    _insert(connection, "stored_sessions", session_starts(run_rows))
    _insert(connection, "stored_traces", trace_ranges)
    known = _definitions(connection, definitions.by_digest) if definitions.by_digest else {}
    new = [_Definition(*pair) for pair in definitions.by_digest.items() if pair[0] not in known]
    _insert(connection, "stored_definitions", new)
    return added


def _load(connection: DuckDBPyConnection, trace_ids: Iterable[str]) -> _Earlier:
    earlier = _Earlier()
    among = is_among(trace_ids, "trace_id")
    ranges = connection.execute(
        f"SELECT trace_id, first_ns, last_ns FROM stored_traces WHERE {among}"
    ).fetchall()
    if not ranges:
        return earlier
    # Trace ids are random, so only a time range lets DuckDB skip most of a large store.
    known, firsts, lasts = zip(*ranges, strict=True)
    earlier.within = f"start_ns BETWEEN {min(firsts)} AND {max(lasts)}"
    digests = set()
    for row_id, *values in connection.execute(
        f"SELECT rowid, {', '.join(SpanRow._fields)} FROM stored_spans"
        f" WHERE {earlier.within} AND {is_among(known, 'trace_id')}"
    ).fetchall():
        row = SpanRow._make(values)
        earlier.rows[row.trace_id][row.span_id] = row
        earlier.row_ids[row.trace_id, row.span_id] = row_id
        if row.definition_digest:
            digests.add(row.definition_digest)
    earlier.definitions = _definitions(connection, digests)
    return earlier


def _definitions(connection: DuckDBPyConnection, digests: Iterable[str]) -> dict[str, str]:
    query = f"SELECT digest, definition FROM stored_definitions WHERE {is_in('digest', digests)}"
    return dict(connection.execute(query).fetchall())


def _insert(connection: DuckDBPyConnection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert named tuples into a table, by their fields' names."""
    if rows:
        structs = pa.array(rows, _arrow_type(rows[0].__class__))
        connection.register("arriving", pa.RecordBatch.from_struct_array(structs))
        connection.execute(f"INSERT INTO {table} BY NAME SELECT * FROM arriving")
        connection.unregister("arriving")


@cache
def _arrow_type(row: type) -> pa.StructType:
    hints = get_type_hints(row).items()
    return pa.struct((name, _ARROW_TYPES[(*get_args(hint), hint)[0]]) for name, hint in hints)

"""Merges spans into ClickHouse while others do too, with no lock and no transaction.

A row says what its whole trace says about it, and a writer may know only part of the trace. So:

1. Each row's version grows with what its writer knew. A span's begins with how full that copy is,
   so that a poorer copy never replaces a better one. Then comes the weight of the trace: the sum of
   that over all the spans known. The order in which rows reach ClickHouse does not matter.
2. Having written, a writer weighs the stored trace. If that is not the weight it knew, it works the
   trace out again. Of two writers, the later to look sees the spans of both.
3. Runs are written after their spans. A writer that dies between the two still has its spool file.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.rows import trace_rows
from crewtrace.ingest.run_rows import RunRow
from crewtrace.ingest.span_rows import SpanRow, span_from
from crewtrace.model.span import Span, fullness
from crewtrace.store.clickhouse import schema
from crewtrace.store.clickhouse.session import ClickHouseSession
from crewtrace.store.clickhouse.sql.terms import quoted
from crewtrace.store.merge import Added, SessionStart, by_trace, keep, session_starts
from crewtrace.text import count

_WEIGHT_BITS = 76
_HOUR_NS = 3600 * 10**9  # a span's row is known by its hour too
_MOST_ROUNDS = 50
_log = logging.getLogger("crewtrace")


@dataclass
class _Stored:
    """The rows that ClickHouse has of one trace."""

    rows: list[tuple[SpanRow, int]] = field(default_factory=list)  # each with its version
    runs: dict[str, RunRow] = field(default_factory=dict)
    weight: int = 0  # the most that any of its writers knew


@dataclass
class _Changes:
    definitions: Definitions = field(default_factory=Definitions)
    ranges: list[tuple[str, int, int]] = field(default_factory=list)
    spans: list[tuple[Any, ...]] = field(default_factory=list)
    runs: list[tuple[Any, ...]] = field(default_factory=list)
    sessions: list[SessionStart] = field(default_factory=list)
    weights: dict[str, int] = field(default_factory=dict)  # of the traces that are written to


def merge(session: ClickHouseSession, spans: Iterable[Span], oldest_ns: int | None) -> Added:
    traces = by_trace(spans)
    added = Added(offered=sum(map(len, traces.values())))
    if oldest_ns is not None:
        traces = _unexpired(session, traces, oldest_ns)
    for round_ in range(_MOST_ROUNDS):
        if not traces:
            return added
        stored, definitions = _load(session, traces)
        changes = _Changes()
        for trace_id, arrived in traces.items():
            new = _work_out(arrived, stored[trace_id], definitions, changes)
            if round_ == 0:
                added += new
        _write(session, changes, definitions)
        weights = _weigh(session, changes.weights)
        traces = {t: traces[t] for t, known in changes.weights.items() if weights.get(t) != known}
    raise CrewtraceError(
        f"trace {min(traces)} kept changing in {session.location} while spans were added to it."
        " Nothing is lost; try again"
    )


def _unexpired(
    session: ClickHouseSession, traces: dict[str, dict[str, Span]], oldest_ns: int
) -> dict[str, dict[str, Span]]:
    kept = {
        trace_id: spans
        for trace_id, spans in traces.items()
        if all(span.start_ns >= oldest_ns for span in spans.values())
    }
    if expired := len(traces) - len(kept):
        _log.warning(
            "crewtrace: left out %s older than the retention of %s.",
            count(expired, "trace"),
            session.location,
        )
    return kept


def _rank(span: Span) -> int:
    """Rank a copy of a span by how full it is, in the order of `fuller`."""
    attributes, size, _ = fullness(span)
    return (span.end_ns is not None) << 48 | min(attributes, 0xFFFF) << 32 | min(size, 0xFFFFFFFF)


def _work_out(
    arrived: dict[str, Span], stored: _Stored, definitions: dict[str, str], changes: _Changes
) -> Added:
    kept: dict[str, Span] = {}
    ranks: dict[str, int] = defaultdict(int)
    for row, version in stored.rows:
        keep(kept, span_from(row, definitions))
        ranks[row.span_id] = max(ranks[row.span_id], version >> _WEIGHT_BITS)
    changed = [span for span in arrived.values() if keep(kept, span)]
    for span in changed:
        ranks[span.span_id] = max(ranks[span.span_id], _rank(span))
    known = sum(ranks.values())
    weight = max(known, stored.weight)  # the stored one is more only once spans have expired

    rows, runs = trace_rows(kept.values(), changes.definitions)
    new_runs = [run for run in runs if run != stored.runs.get(run.run_id)]
    lost_runs = stored.runs.keys() - {run.run_id for run in runs}
    # A run that is whole can pass a rule, so no slower writer may replace any of its rows.
    whole = {run.run_id for run in new_runs if run.status != "incomplete"}
    earlier = {_key(row): (row, version) for row, version in stored.rows}
    span_rows = [
        (*row, ranks[row.span_id] << _WEIGHT_BITS | weight, 0)
        for row in rows
        if row != earlier.pop(_key(row), (None,))[0] or row.run_id in whole
    ]
    span_rows += [(*row, version, 1) for row, version in earlier.values()]  # copies in other hours
    run_rows = [(*run, weight, 0) for run in new_runs]
    run_rows += [(*stored.runs[run_id], weight, 1) for run_id in lost_runs]
    if span_rows or run_rows:
        starts = [row.start_ns for row in rows]
        changes.ranges.append((rows[0].trace_id, min(starts), max(starts)))
        changes.weights[rows[0].trace_id] = known
        changes.spans += span_rows
        changes.runs += run_rows
        changes.sessions += session_starts(new_runs)
    return Added(spans=len(changed), runs=len({run.run_id for run in runs} - stored.runs.keys()))


def _key(row: SpanRow) -> tuple[int, str]:
    return row.start_ns // _HOUR_NS, row.span_id


def _write(session: ClickHouseSession, changes: _Changes, known: Collection[str]) -> None:
    """Insert the changes, so that whatever a row refers to is there before it."""
    new = [pair for pair in changes.definitions.by_digest.items() if pair[0] not in known]
    ranged, versioned = ("trace_id", "first_ns", "last_ns"), ("row_version", "row_deleted")
    for table, names, rows in (
        ("stored_definitions", ("digest", "definition"), new if changes.spans else []),
        ("stored_traces", (*ranged, "changed_ns"), [(*each, 0) for each in changes.ranges]),
        ("stored_spans", (*SpanRow._fields, *versioned), changes.spans),
        ("stored_sessions", SessionStart._fields, changes.sessions),
        ("stored_runs", (*RunRow._fields, *versioned), changes.runs),
        ("stored_traces", ranged, changes.ranges),  # changed only now, by the server's clock
    ):
        session.insert(table, {name: schema.types()[table][name] for name in names}, rows)


def _among(column: str, values: Iterable[str]) -> str:
    return f"{column} IN ({', '.join(map(quoted, values))})"


def _where_spans_are(
    session: ClickHouseSession, trace_ids: Collection[str]
) -> tuple[list[str], str]:
    """Give those of the traces that are stored, and a FROM for their spans."""
    ranges = trace_ids and session.rows(
        f"SELECT trace_id, min(first_ns), max(last_ns) FROM {session.named('stored_traces')}"
        f" WHERE {_among('trace_id', trace_ids)} GROUP BY trace_id"
    )
    if not ranges:
        return [], ""
    known, firsts, lasts = zip(*ranges, strict=True)
    return list(known), (
        f"{session.named('stored_spans')} FINAL"
        f" WHERE start_ns BETWEEN {min(firsts)} AND {max(lasts)} AND {_among('trace_id', known)}"
    )


def _load(
    session: ClickHouseSession, traces: Collection[str]
) -> tuple[dict[str, _Stored], dict[str, str]]:
    stored: dict[str, _Stored] = defaultdict(_Stored)
    known, spans = _where_spans_are(session, traces)
    if not known:
        return stored, {}
    # Runs first: one that was written after its spans were read would look like a run to delete.
    for *values, version in session.rows(
        f"SELECT {', '.join(RunRow._fields)}, row_version FROM {session.named('stored_runs')}"
        f" FINAL WHERE {_among('trace_id', known)}"
    ):
        run = RunRow._make(values)
        trace = stored[run.trace_id]
        trace.runs[run.run_id], trace.weight = run, max(trace.weight, version)
    _, spans = _where_spans_are(session, known)
    digests = set()
    for *values, version in session.rows(
        f"SELECT {', '.join(SpanRow._fields)}, row_version FROM {spans}"
    ):
        row = SpanRow._make(values)
        trace = stored[row.trace_id]
        trace.rows.append((row, version))
        trace.weight = max(trace.weight, version % (1 << _WEIGHT_BITS))
        if row.definition_digest:
            digests.add(row.definition_digest)
    if not digests:
        return stored, {}
    definitions = session.rows(
        f"SELECT digest, definition FROM {session.named('stored_definitions')}"
        f" WHERE {_among('digest', digests)}"
    )
    return stored, dict(definitions)


def _weigh(session: ClickHouseSession, trace_ids: Collection[str]) -> dict[str, int]:
    known, spans = _where_spans_are(session, trace_ids)
    if not known:
        return {}
    weight = f"sum(bitShiftRight(row_version, {_WEIGHT_BITS}))"
    return dict(session.rows(f"SELECT trace_id, {weight} FROM {spans} GROUP BY trace_id"))

"""Removes the oldest traces from a DuckDB store.

Deleting rows does not shrink a DuckDB file, so what is kept is copied to a new one, which takes
the old one's name in one step. A kill leaves the old file or the new, and either is whole.
"""

from __future__ import annotations

import os
import shutil
import time
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.store import leftovers
from crewtrace.store.duckdb.connection import FOR_WRITING, discard_draft, draft_of
from crewtrace.store.duckdb.store import DuckDBStore
from crewtrace.store.location import Location
from crewtrace.store.retention import Pruned, Retention
from crewtrace.store.sql_text import identifier, is_among, literal
from crewtrace.text import megabytes

_TRACES = """
SELECT t.trace_id, greatest(t.last_ns, coalesce(r.end_ns, 0)) AS seen_ns, coalesce(r.runs, 0)
FROM stored_traces t LEFT JOIN (
    SELECT trace_id, max(end_ns) AS end_ns, count(*) AS runs FROM stored_runs GROUP BY trace_id
) r ON r.trace_id = t.trace_id
ORDER BY seen_ns DESC, t.trace_id
"""
_TEXTS = "attributes arguments output input_messages output_messages system_instructions extras"


class _Trace(NamedTuple):
    id: str
    seen_ns: int  # its last moment
    runs: int


def prune(
    db: DuckDBStore, location: Location, retention: Retention, dry_run: bool, fill: float
) -> Pruned:
    """Prune a store that is open for writing, and so locked. `db` may be of no use afterwards."""
    cutoff_ns = 0
    if retention.older_than is not None:
        cutoff_ns = max(0, time.time_ns() - int(retention.older_than.total_seconds() * 1e9))
    traces = list(map(_Trace._make, db.rows(_TRACES)))
    keep = sum(trace.seen_ns >= cutoff_ns for trace in traces)
    db.execute("CHECKPOINT store")  # so that the file holds all that is committed
    before = after = location.database.stat().st_size
    limit = retention.max_bytes
    is_over = limit is not None and before > limit
    has_stale_scores = db.rows(f"SELECT 1 FROM stored_scores WHERE {_never_met(cutoff_ns)} LIMIT 1")
    with closing(Draft(db, location.database)) as draft:
        if is_rewritten := is_over or keep < len(traces) or bool(has_stale_scores):
            after = draft.write(_removals(db, traces[keep:], cutoff_ns))
            if limit is not None and after > limit * (fill if is_over else 1):
                keep, after = _fit(db, draft, traces, keep, after, limit, fill)
        removed = traces[keep:]
        answers = leftovers.prune(
            db,
            location,
            is_among((trace.id for trace in removed), "trace_id"),
            cutoff_ns=cutoff_ns,
            stale_ns=max(cutoff_ns, removed[0].seen_ns if removed else 0),
            dry_run=dry_run,
        )
        if is_rewritten and not dry_run:
            draft.put_in_place()
    return Pruned(
        traces=len(removed),
        runs=sum(trace.runs for trace in removed),
        kept_runs=sum(trace.runs for trace in traces[:keep]),
        judge_answers=answers,
        bytes_before=before,
        bytes_after=after,
    )


def _fit(
    db: DuckDBStore,
    draft: Draft,
    traces: list[_Trace],
    keep: int,
    size: int,
    limit: int,
    fill: float,
) -> tuple[int, int]:
    """Find how many of the newest traces fit, and in what size. Only writing them can tell."""
    text = " + ".join(f"coalesce(strlen({column}), 0)" for column in _TEXTS.split())
    weights = dict(db.rows(f"SELECT trace_id, sum(200 + {text}) FROM stored_spans GROUP BY 1"))
    totals = list(accumulate(weights.get(trace.id, 0) for trace in traces))
    while size > limit * fill and keep > 1:
        share = min(0.95, limit * fill / size)
        keep = max(1, bisect_right(totals, totals[keep - 1] * share, hi=keep - 1))
        size = draft.write(_removals(db, traces[keep:], 0))
    if size > limit:
        raise CrewtraceError(
            f"with all but its newest trace removed, the database would still take"
            f" {megabytes(size)}. Nothing was removed. Give a larger --max-size"
        )
    return keep, size


def _removals(db: DuckDBStore, traces: list[_Trace], cutoff_ns: int) -> dict[str, str]:
    """Give, for each table, the condition for a row to go."""
    ids = " ".join(trace.id for trace in traces)
    db.execute(
        f"CREATE OR REPLACE TEMP TABLE going AS SELECT unnest(string_split('{ids}', ' ')) AS id"
    )
    goes = "trace_id IN (SELECT id FROM going)"
    run_goes = f"run_id NOT IN (SELECT run_id FROM stored_runs WHERE NOT ({goes}))"
    run_was_stored = "run_id IN (SELECT run_id FROM stored_runs)"
    oldest_ns = max(cutoff_ns, traces[0].seen_ns if traces else 0)
    return {
        "stored_definitions": unused_definitions({"stored_runs": goes, "stored_spans": goes}),
        "stored_damage": f"found_ns < {cutoff_ns}",
        "stored_scores": f"({run_goes} AND {run_was_stored}) OR ({_never_met(oldest_ns)})",
        **dict.fromkeys(("stored_verdicts", "stored_checks"), run_goes),
        **dict.fromkeys(("stored_spans", "stored_runs", "stored_traces"), goes),
    }


def unused_definitions(removals: Mapping[str, str]) -> str:
    """Give the condition for a definition that nothing will use once these rows have gone."""
    in_use = " UNION ALL ".join(
        f"SELECT definition_digest FROM {table}"
        f" WHERE definition_digest IS NOT NULL AND NOT ({removals.get(table, 'FALSE')})"
        for table in ("stored_runs", "stored_spans")
    )
    return f"digest NOT IN ({in_use})"


def _never_met(cutoff_ns: int) -> str:
    """Give the condition for a score that has waited too long for its run."""
    return f"scored_ns < {cutoff_ns} AND run_id NOT IN (SELECT run_id FROM stored_runs)"


class Draft:
    """A copy of the database without some rows, which can then take its place."""

    def __init__(self, db: DuckDBStore, database: Path) -> None:
        self._db = db
        self._database = database.resolve()
        self._path = draft_of(database)

    def write(self, removals: Mapping[str, str]) -> int:
        """Copy all but the rows that meet their table's condition. Gives the copy's size."""
        discard_draft(self._database)
        self._db.execute(f"ATTACH {literal(str(self._path))} AS draft (TYPE duckdb, {FOR_WRITING})")
        shutil.copymode(self._database, self._path)
        self._db.execute("COPY FROM DATABASE store TO draft (SCHEMA)")
        for schema, table in self._db.rows(  # the user's own tables too
            "SELECT schema_name, table_name FROM duckdb_tables()"
            " WHERE database_name = 'store' ORDER BY table_oid"
        ):
            name = f"{identifier(schema)}.{identifier(table)}"
            goes = removals.get(table, "FALSE") if schema == "main" else "FALSE"
            rows = f"FROM store.{name} WHERE NOT ({goes})"
            if (schema, table) == ("main", "stored_sessions"):  # a row is added for every run
                rows = f"SELECT session_digest, min(first_ns) {rows} GROUP BY session_digest"
            self._db.execute(f"INSERT INTO draft.{name} {rows}")
        self._db.execute("CHECKPOINT draft; DETACH draft")
        return self._path.stat().st_size

    def put_in_place(self) -> None:
        """Replace the database with this copy. The connection is then of no more use."""
        if os.name == "posix" and os.getuid() == 0:  # or `sudo` would lock the owner out
            status = self._database.stat()
            os.chown(self._path, status.st_uid, status.st_gid)
        # Detached first, so that the old file's log can never be applied to the new one.
        self._db.execute("CHECKPOINT store; USE memory; DETACH store")
        self._path.replace(self._database)

    def close(self) -> None:
        with suppress(OSError):
            discard_draft(self._database)

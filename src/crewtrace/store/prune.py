"""Removing the oldest traces.

Deleting rows does not shrink a DuckDB file, so what is kept is copied to a new one, which takes
the old one's name in one step. A kill leaves the old file or the new, and either is whole.
"""

from __future__ import annotations

import time
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.store import compaction
from crewtrace.store.database import Database, reading, writing
from crewtrace.store.location import Location, locate
from crewtrace.text import count, megabytes

_TRACES = """
SELECT t.trace_id, greatest(t.last_ns, coalesce(r.end_ns, 0)) AS seen_ns, coalesce(r.runs, 0)
FROM stored_traces t LEFT JOIN (
    SELECT trace_id, max(end_ns) AS end_ns, count(*) AS runs FROM stored_runs GROUP BY trace_id
) r ON r.trace_id = t.trace_id
ORDER BY seen_ns DESC, t.trace_id
"""
_TEXTS = "attributes arguments output input_messages output_messages system_instructions extras"
NEVER = timedelta.max  # as an age, it lifts the retention of a ClickHouse store


@dataclass(frozen=True)
class Retention:
    older_than: timedelta | None = None
    max_bytes: int | None = None  # of the database file


@dataclass(frozen=True)
class Pruned:
    traces: int
    runs: int
    kept_runs: int
    judge_answers: int
    bytes_before: int
    bytes_after: int
    goes_on: bool = False

    def describe(self, verb: str = "Removed") -> str:
        removed = f"{count(self.traces, 'trace')} with {count(self.runs, 'run')}"
        if self.judge_answers:
            removed += f", and {count(self.judge_answers, 'cached judge answer')}"
        text = f"{verb} {removed}, leaving {count(self.kept_runs, 'run')}."
        if self.bytes_after != self.bytes_before:
            text += f" Database: {megabytes(self.bytes_before)} to {megabytes(self.bytes_after)}."
        if self.goes_on:
            text += " ClickHouse goes on removing them at this age, until --older-than never."
        return text


class _Trace(NamedTuple):
    id: str
    seen_ns: int  # its last moment
    runs: int


def prune(
    store: str | Path | None, retention: Retention, *, dry_run: bool = False, fill: float = 1.0
) -> Pruned:
    """A database over its limit is brought down to the share `fill` of it."""
    location = locate(store)
    if location.in_clickhouse:
        from crewtrace.store.clickhouse import prune as pruning

        return pruning.prune(location, retention, dry_run=dry_run)
    if not location.exists():
        with reading(store):  # raises the usual message
            pass
    cutoff_ns = 0
    if retention.older_than is not None:
        cutoff_ns = max(0, time.time_ns() - int(retention.older_than.total_seconds() * 1e9))
    with writing(store) as db:
        traces = list(map(_Trace._make, db.rows(_TRACES)))
        keep = sum(trace.seen_ns >= cutoff_ns for trace in traces)
        before = after = compaction.settled_size(db, location)
        limit = retention.max_bytes
        is_over = limit is not None and before > limit
        if is_over or keep < len(traces):
            with compaction.draft(db, location) as draft:
                after = draft.write(_removals(db, traces[keep:], cutoff_ns))
                if limit is not None and after > limit * (fill if is_over else 1):
                    keep, after = _fit(db, draft, traces, keep, after, limit, fill)
                if not dry_run:
                    draft.put_in_place()
    removed = traces[keep:]
    stale_ns = max(cutoff_ns, removed[0].seen_ns if removed else 0)
    return Pruned(
        traces=len(removed),
        runs=sum(trace.runs for trace in removed),
        kept_runs=sum(trace.runs for trace in traces[:keep]),
        judge_answers=remove_judge_answers(location, stale_ns, dry_run),
        bytes_before=before,
        bytes_after=after,
    )


def _fit(
    db: Database,
    draft: compaction.Draft,
    traces: list[_Trace],
    keep: int,
    size: int,
    limit: int,
    fill: float,
) -> tuple[int, int]:
    """How many of the newest traces fit, and in what size. Only writing them can tell."""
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


def _removals(db: Database, traces: list[_Trace], cutoff_ns: int) -> dict[str, str]:
    """For each table, the condition for a row to go."""
    ids = " ".join(trace.id for trace in traces)
    db.execute(
        f"CREATE OR REPLACE TEMP TABLE going AS SELECT unnest(string_split('{ids}', ' ')) AS id"
    )
    goes = "trace_id IN (SELECT id FROM going)"
    run_goes = f"run_id NOT IN (SELECT run_id FROM stored_runs WHERE NOT ({goes}))"
    in_use = " UNION ALL ".join(
        f"SELECT definition_digest FROM {table}"
        f" WHERE definition_digest IS NOT NULL AND NOT ({goes})"
        for table in ("stored_runs", "stored_spans")
    )
    return {
        "stored_definitions": f"digest NOT IN ({in_use})",
        "stored_damage": f"found_ns < {cutoff_ns}",
        **dict.fromkeys(("stored_scores", "stored_verdicts", "stored_checks"), run_goes),
        **dict.fromkeys(("stored_spans", "stored_runs", "stored_traces"), goes),
    }


def remove_judge_answers(location: Location, before_ns: int, dry_run: bool) -> int:
    """They quote the runs that they are about. One that is needed again is asked for again."""
    removed = 0
    for path in (location.spool / "judge").glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime_ns < before_ns:
                if not dry_run:
                    path.unlink()
                removed += 1
    return removed

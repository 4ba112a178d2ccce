"""What `prune` does with a ClickHouse store."""

from __future__ import annotations

from datetime import timedelta

from crewtrace.errors import CrewtraceError
from crewtrace.store.clickhouse.opening import folded
from crewtrace.store.location import Location
from crewtrace.store.prune import NEVER, Pruned, Retention, remove_judge_answers


def require_age(retention: Retention) -> timedelta:
    if retention.max_bytes is not None or retention.older_than is None:
        raise CrewtraceError(
            "a ClickHouse store is kept by age, not by size. Give --older-than, without --max-size"
        )
    return retention.older_than


def prune(location: Location, retention: Retention, *, dry_run: bool) -> Pruned:
    age = require_age(retention)
    keep_ns = None if age == NEVER else age // timedelta(microseconds=1) * 1000
    with folded(location, create=False) as db:
        cutoff_ns = 0 if keep_ns is None else max(0, db.state.now_ns - keep_ns)
        [(traces,)] = db.rows(f"SELECT count(*) FROM stored_traces WHERE last_ns < {cutoff_ns}")
        [(runs, all_runs)] = db.rows(
            f"SELECT count(*) FILTER (first_ns < {cutoff_ns}), count(*) FROM stored_runs"
        )
        if not dry_run:
            db.keep_for(keep_ns)
    return Pruned(
        traces=traces,
        runs=runs,
        kept_runs=all_runs - runs,
        judge_answers=remove_judge_answers(location, cutoff_ns, dry_run),
        bytes_before=0,
        bytes_after=0,
        goes_on=keep_ns is not None and not dry_run,
    )

"""Records that a process's runs are dead, and finds when the next run will be."""

from __future__ import annotations

from collections.abc import Collection

from crewtrace import conventions as names
from crewtrace.model.heartbeat import Heartbeat
from crewtrace.model.span import Span
from crewtrace.store.protocol import Store
from crewtrace.store.selection import NOW_NS
from crewtrace.store.sql_text import is_in


def mark_dead(db: Store, process_ids: Collection[str]) -> None:
    """Give each open run of these processes a last heartbeat, whose time is already up."""
    rows = db.rows(
        "SELECT trace_id, root_span_id, start_ns, end_ns FROM stored_runs"
        f" WHERE {is_in('process', process_ids)}"
    )
    tops = [
        Span(trace_id, span_id, None, "", 1, start_ns, None, 0, None, _last(heard_ns), None, "{}")
        for trace_id, span_id, start_ns, heard_ns in rows
    ]
    if tops:
        with db.transaction():
            db.merge(tops)


def _last(heard_ns: int) -> dict[str, list[int]]:
    return {names.HEARTBEAT: list(Heartbeat(heard_ns + 1, 0, 1 << 61))}


def next_death_in_s(db: Store) -> float | None:
    """Say how soon the first live run will count as dead, if nothing more is heard."""
    query = f"SELECT min(dead_ns - {NOW_NS}) FROM stored_runs WHERE dead_ns > {NOW_NS}"
    [(left_ns,)] = db.rows(query)
    return None if left_ns is None else left_ns / 1e9

"""Sets a TTL on each ClickHouse table, which goes on removing old rows by itself."""

from __future__ import annotations

from crewtrace.store.clickhouse import schema
from crewtrace.store.clickhouse.session import ClickHouseSession

# Runs come first: a run without its spans would pass `never_calls`.
_TIMES = {
    "stored_runs": "first_ns",
    "stored_spans": "start_ns",
    "stored_traces": "last_ns",
    "stored_scores": "scored_ns",
    "stored_verdicts": "checked_ns",
    "stored_checks": "end_ns",
    "stored_damage": "found_ns",
}
_GRACE_S = 3600  # a check that is under way still needs what had not expired when it began
_LAST_SECOND = 2**32 - 1  # of a DateTime, which would wrap around to 1970


def unexpired(state: schema.SchemaState) -> dict[str, str]:
    """Give each table's condition that hides expired rows, which ClickHouse deletes late."""
    if state.oldest_ns is None:
        return {}
    return {table: f"{time} >= {state.oldest_ns}" for table, time in _TIMES.items()}


def keep_for(session: ClickHouseSession, state: schema.SchemaState, keep_ns: int | None) -> None:
    """Set each table's TTL, or remove it for None. If interrupted, the shorter age holds."""
    is_shorter = keep_ns is not None and keep_ns <= (state.keep_ns or keep_ns)
    if is_shorter:
        _note(session, keep_ns)
    grace_s = _GRACE_S + (keep_ns or 0) // 10**9
    for table, time in _TIMES.items():
        if keep_ns is not None:
            second = f"least(intDiv({time}, 1000000000) + {grace_s}, {_LAST_SECOND})"
            alter(session, state, table, f"MODIFY TTL toDateTime({second}, 'UTC')")
        elif "\nTTL " in session.rows(f"SHOW CREATE TABLE {_own(session, state, table)}")[0][0]:
            alter(session, state, table, "REMOVE TTL")
        if not is_shorter:
            # Or a run would come back into view without the spans that the TTL has taken.
            alter(session, state, table, f"DELETE WHERE {time} < {state.oldest_ns}")
    if not is_shorter:
        _note(session, keep_ns)


def _note(session: ClickHouseSession, keep_ns: int | None) -> None:
    setting = "keep_ns", "" if keep_ns is None else str(keep_ns)
    session.insert("stored_settings", {"name": "String", "value": "String"}, [setting])


def _own(session: ClickHouseSession, state: schema.SchemaState, table: str) -> str:
    return session.named(table) + (schema.LOCAL if state.cluster else "")


def alter(session: ClickHouseSession, state: schema.SchemaState, table: str, change: str) -> None:
    """Change a table on every shard, and wait for every replica."""
    name = _own(session, state, table) + schema.on_cluster(state.cluster)
    session.command(f"ALTER TABLE {name} {change}", mutations_sync=2)

"""Retention in ClickHouse: a TTL on each table, which goes on working after it is set."""

from __future__ import annotations

from crewtrace.store.clickhouse import schema
from crewtrace.store.clickhouse.session import Session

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


def unexpired(state: schema.State) -> dict[str, str]:
    """ClickHouse deletes each table's rows when it gets round to it, so queries hide them."""
    if state.oldest_ns is None:
        return {}
    return {table: f"{time} >= {state.oldest_ns}" for table, time in _TIMES.items()}


def keep_for(session: Session, state: schema.State, keep_ns: int | None) -> None:
    """None keeps everything from now on."""
    types = {"name": "String", "value": "String"}
    is_shorter = keep_ns is not None and keep_ns <= (state.keep_ns or keep_ns)
    setting = [("keep_ns", "" if keep_ns is None else str(keep_ns))]
    if is_shorter:
        session.insert("stored_settings", types, setting)
    if not is_shorter and state.oldest_ns is not None:
        # Or a run would come back into view without the spans that the TTL has taken.
        _alter(session, state, "stored_runs", f"DELETE WHERE first_ns < {state.oldest_ns}")
    for table, time in _TIMES.items():
        if keep_ns is not None:
            seconds = f"intDiv({time}, 1000000000) + {keep_ns // 10**9 + _GRACE_S}"
            change = f"MODIFY TTL toDateTime(least({seconds}, {_LAST_SECOND}), 'UTC')"
            _alter(session, state, table, change)
        elif state.keep_ns is not None:
            _alter(session, state, table, "REMOVE TTL")
    if not is_shorter:
        session.insert("stored_settings", types, setting)


def _alter(session: Session, state: schema.State, table: str, change: str) -> None:
    name = session.named(table) + (schema.LOCAL if state.cluster else "")
    session.command(
        f"ALTER TABLE {name}{schema.on_cluster(state.cluster)} {change}", mutations_sync=2
    )

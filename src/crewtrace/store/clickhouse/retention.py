"""Sets a TTL on each ClickHouse table, which goes on removing old rows by itself."""

from __future__ import annotations

import re
from collections import defaultdict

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
_OVERDUE_NS = 86_400 * 10**9  # ClickHouse looks for expired rows every 4 hours
_TTL = re.compile(r"toDateTime\(least\(intDiv\(\w+, 1000000000\) \+ (\d+),")


def unexpired(state: schema.SchemaState) -> dict[str, str]:
    """Give each table's condition that hides expired rows, which ClickHouse deletes late."""
    if state.oldest_ns is None:
        return {}
    return {table: f"{time} >= {state.oldest_ns}" for table, time in _TIMES.items()}


def keep_for(session: ClickHouseSession, state: schema.SchemaState, keep_ns: int | None) -> None:
    """Give each table the TTL of this age, or none for None, whatever it has now.

    If this is interrupted, the shorter age holds, and running it again does the rest.
    """
    ttls = _ttls(session, state)
    wanted_s = None if keep_ns is None else _GRACE_S + keep_ns // 10**9
    # A TTL that is shorter than the noted age has been taking rows all the same.
    taking = [each for table in ttls.values() for each in table - {None, wanted_s} if each]
    ages_ns = [*((ttl_s - _GRACE_S) * 10**9 for ttl_s in taking), state.keep_ns, keep_ns]
    shortest_ns = min((age for age in ages_ns if age is not None), default=None)
    if shortest_ns != state.keep_ns:
        _note(session, shortest_ns)
    for table, time in _TIMES.items():
        if ttls[table] != {wanted_s}:
            _set_ttl(session, state, table, wanted_s, is_everywhere=None not in ttls[table])
        if shortest_ns is None:
            continue
        oldest_ns = state.now_ns - shortest_ns
        if shortest_ns != keep_ns:
            # Or a run would come back into view without the spans that the TTL has taken.
            alter(session, state, table, f"DELETE WHERE {time} < {oldest_ns}")
        elif session.rows(
            f"SELECT 1 FROM {session.named(table)} WHERE {time} < {oldest_ns - _OVERDUE_NS} LIMIT 1"
        ):  # the TTL was set, and its work on the rows was cut short
            alter(session, state, table, "MATERIALIZE TTL")
    if keep_ns != shortest_ns:
        _note(session, keep_ns)


def _ttls(session: ClickHouseSession, state: schema.SchemaState) -> dict[str, set[int | None]]:
    """Give the seconds that each table keeps rows for, on all its replicas. None is for ever."""
    tables = "system.tables"
    if state.cluster:
        tables = f"clusterAllReplicas('{state.cluster}', {tables})"
    found = defaultdict(set)
    for name, engine in session.rows(
        f"SELECT name, engine_full FROM {tables}"
        f" WHERE database = '{session.database}' AND engine LIKE '%MergeTree'"
    ):
        found[name.removesuffix(schema.LOCAL)].add(
            int(ttl[1]) if (ttl := _TTL.search(engine)) else None
        )
    return found


def _set_ttl(
    session: ClickHouseSession,
    state: schema.SchemaState,
    table: str,
    ttl_s: int | None,
    *,
    is_everywhere: bool,
) -> None:
    if ttl_s or not is_everywhere:  # REMOVE TTL fails on a shard that has none
        second = f"intDiv({_TIMES[table]}, 1000000000) + {ttl_s or _LAST_SECOND}"
        moment = f"toDateTime(least({second}, {_LAST_SECOND}), 'UTC')"
        alter(session, state, table, f"MODIFY TTL {moment}")
    if not ttl_s:
        alter(session, state, table, "REMOVE TTL")


def _note(session: ClickHouseSession, keep_ns: int | None) -> None:
    setting = "keep_ns", "" if keep_ns is None else str(keep_ns)
    session.insert("stored_settings", {"name": "String", "value": "String"}, [setting])


def alter(session: ClickHouseSession, state: schema.SchemaState, table: str, change: str) -> None:
    """Change a table on every shard, and wait for every replica."""
    name = session.named(table) + (schema.LOCAL if state.cluster else "")
    session.command(f"ALTER TABLE {name}{schema.on_cluster(state.cluster)} {change}")

"""Deletes rows on every shard: a person's, and those of expired runs that no TTL reaches.

There is no transaction, and once a person's runs are deleted nothing else says what was theirs. So
the ids are saved first, and every erasure finishes those that were cut short before it.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Collection
from dataclasses import asdict, replace

from crewtrace.errors import CrewtraceError
from crewtrace.store import erased, erasure, leftovers
from crewtrace.store.clickhouse import retention, schema
from crewtrace.store.clickhouse.store import ClickHouseStore
from crewtrace.store.erasure import Erasure, Removal
from crewtrace.store.merge import SessionStart, cut_short
from crewtrace.store.retention import Erased, Person
from crewtrace.store.sql_text import is_among, is_in

VERSION = 1  # of a saved erasure
_SAVED = "erasure "  # begins its name among the settings
_MOST_VALUES = 5000  # in one deletion, which Keeper must hold in 1 MB


def erase(db: ClickHouseStore, person: Person, dry_run: bool) -> Erased:
    db = _with_expired_rows(db)
    found = erasure.find(db, person)
    answers = leftovers.erase(db, db.session.location, person, found, dry_run=dry_run)
    result = erasure.counted(db, found, answers)
    if dry_run:
        return result
    if found.removals():
        text = json.dumps({"version": VERSION, "ids": asdict(found)}, default=sorted)
        db.put("stored_settings", [{"name": _SAVED + secrets.token_hex(8), "value": text}])
    saved = f"SELECT name, value FROM stored_settings WHERE starts_with(name, '{_SAVED}')"
    for name, text in db.rows(saved):
        _carry_out(db, _read(text))
        _delete(db, Removal("stored_settings", "name", [name]))
    _discard_old_parts(db)
    return result


def expire(db: ClickHouseStore, keep_ns: int | None, cutoff_ns: int) -> None:
    """Set the retention, and delete what expired runs leave that is younger than they are."""
    stored = _with_expired_rows(db)
    expired = f"FROM stored_runs WHERE first_ns < {cutoff_ns}"
    removals = [
        Removal(
            table, "run_id", _column(stored, f"SELECT DISTINCT run_id FROM {table} WHERE {late}")
        )
        for table, time in (("stored_scores", "scored_ns"), ("stored_verdicts", "checked_ns"))
        for late in [f"{time} >= {cutoff_ns} AND run_id IN (SELECT run_id {expired})"]
    ]
    digests = _column(
        stored,
        f"SELECT definition_digest {expired} UNION"
        f" SELECT definition_digest FROM stored_spans WHERE start_ns < {cutoff_ns}",
    )
    written = f"SELECT digest FROM {db.session.named('stored_definitions')} FINAL"
    digests |= {each for (each,) in db.session.rows(f"{written} WHERE row_version < {cutoff_ns}")}
    for removal in removals:  # first, since only the runs say which these are
        _delete(db, removal)
    retention.keep_for(db.session, db.state, keep_ns)
    _delete_definitions(stored, digests, cutoff_ns)
    _discard_old_parts(db)


def _with_expired_rows(db: ClickHouseStore) -> ClickHouseStore:
    """Give a store that also shows the expired rows which ClickHouse has yet to delete."""
    return ClickHouseStore(db.session, replace(db.state, keep_ns=None))


def _read(text: str) -> Erasure:
    saved = json.loads(text)
    if saved["version"] > VERSION:
        raise CrewtraceError("a newer crewtrace left an erasure unfinished. Upgrade, and try again")
    return Erasure(**{name: set(ids) for name, ids in saved["ids"].items()})


def _carry_out(db: ClickHouseStore, found: Erasure) -> None:
    erased.remember(db, found.runs | found.traces)
    types = {name: schema.types()["stored_sessions"][name] for name in SessionStart._fields}
    db.session.insert("stored_sessions", types, cut_short(found.cut_sessions))
    for removal in found.removals():
        _delete(db, removal)
    _delete_definitions(db, found.definitions, 0)


def _delete(db: ClickHouseStore, removal: Removal) -> None:
    values = sorted(removal.values)
    for start in range(0, len(values), _MOST_VALUES):
        among = is_in(f"({removal.expression})", values[start : start + _MOST_VALUES])
        retention.alter(db.session, db.state, removal.table, f"DELETE WHERE {among}")


def _delete_definitions(db: ClickHouseStore, digests: Collection[str], since_ns: int) -> None:
    """Delete those of these definitions that no run or span has used since that moment."""

    def in_use(some: Collection[str]) -> set[str]:
        using = f"WHERE {is_among(some, 'definition_digest')} AND"
        return _column(
            db,
            f"SELECT definition_digest FROM stored_runs {using} first_ns >= {since_ns} UNION"
            f" SELECT definition_digest FROM stored_spans {using} start_ns >= {since_ns}",
        )

    if not (digests and (unused := set(digests) - in_use(digests))):
        return
    rows = db.dicts(f"SELECT * FROM stored_definitions WHERE {is_among(unused, 'digest')}")
    _delete(db, Removal("stored_definitions", "digest", {row["digest"] for row in rows}))
    taken_up = in_use(unused)  # by a writer, meanwhile
    db.put("stored_definitions", [row for row in rows if row["digest"] in taken_up])


def _discard_old_parts(db: ClickHouseStore) -> None:
    """Remove the files that deletions replaced. The embedded engine may not run long enough to."""
    if db.session.location.server:
        return
    for (table,) in db.session.rows(
        "SELECT DISTINCT table FROM system.parts"
        f" WHERE database = '{db.session.database}' AND NOT active"
    ):
        for change in (
            "MODIFY SETTING old_parts_lifetime = 0",
            "DROP PARTITION ID '-1'",  # there is none, but any drop ends by removing old parts
            "RESET SETTING old_parts_lifetime",
        ):
            retention.alter(db.session, db.state, table, change)


def _column(db: ClickHouseStore, query: str) -> set[str]:
    return {value for (value,) in db.rows(query) if value is not None}

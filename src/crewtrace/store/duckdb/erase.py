"""Erases a person from a DuckDB store. As in a prune, a new file replaces the old one."""

from __future__ import annotations

from contextlib import closing

from crewtrace.store import erased, erasure, leftovers
from crewtrace.store.duckdb.prune import Draft, unused_definitions
from crewtrace.store.duckdb.store import DuckDBStore
from crewtrace.store.location import Location
from crewtrace.store.merge import cut_short
from crewtrace.store.retention import Erased, Person


def erase(db: DuckDBStore, location: Location, person: Person, dry_run: bool) -> Erased:
    """Erase from a store that is open for writing, and so locked. `db` is then of no more use."""
    found = erasure.find(db, person)
    answers = leftovers.erase(db, location, person, found, dry_run=dry_run)
    result = erasure.counted(db, found, answers)
    if dry_run or not found.removals():
        return result
    with db.transaction():
        erased.remember(db, found.runs | found.traces)
        db.put("stored_sessions", [each._asdict() for each in cut_short(found.cut_sessions)])
    going = {each.table: erasure.condition(found, each.table) for each in found.removals()}
    with closing(Draft(db, location.database)) as draft:
        draft.write(going | {"stored_definitions": unused_definitions(going)})
        draft.put_in_place()
    return result

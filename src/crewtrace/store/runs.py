"""Typed queries about stored runs."""

from __future__ import annotations

from typing import NamedTuple

from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection


class Period(NamedTuple):
    """When the oldest and the newest of some runs began."""

    first_ns: int
    last_ns: int


def period(db: Store, selection: Selection) -> Period | None:
    [(first, last)] = db.rows(f"SELECT min(start_ns), max(start_ns) FROM ({selection.sql()})")
    return None if first is None else Period(first, last)


def cases(db: Store) -> list[str]:
    """List every case, with "" if some run has none."""
    return [case for (case,) in db.rows("SELECT DISTINCT coalesce(case_id, '') FROM stored_runs")]


def experiments(db: Store) -> list[str]:
    """List every experiment, the one with the newest run first."""
    query = "SELECT experiment FROM stored_runs WHERE experiment IS NOT NULL GROUP BY 1"
    return [name for (name,) in db.rows(f"{query} ORDER BY max(start_ns) DESC")]

"""Queries the runs and verdicts that were stored after some moment, a batch at a time."""

from __future__ import annotations

from typing import NamedTuple

from crewtrace.model.run import Run, RunVerdict
from crewtrace.store.protocol import Store, select
from crewtrace.store.runs import read

_TRACES = ("stored_traces", "changed_ns", 1000)  # the number is a batch's size
_VERDICTS = ("stored_verdicts", "checked_ns", 10_000)


class Cursor(NamedTuple):
    """A reader's position: the last moments that it has read."""

    traces_ns: int
    verdicts_ns: int


def last_batch(db: Store) -> Cursor:
    """Give the cursor at which the newest batch begins."""

    def before(table: str, column: str, size: int) -> int:
        rows = db.rows(f"SELECT {column} FROM {table} ORDER BY 1 DESC LIMIT 1 OFFSET {size}")
        return int(rows[0][0]) - 1 if rows else 0

    return Cursor(before(*_TRACES), before(*_VERDICTS))


def next_batch(db: Store, cursor: Cursor) -> Cursor:
    """Give the cursor at which the batch after this one ends."""

    def after(moment: int, table: str, column: str, size: int) -> int:
        batch = f"SELECT {column} FROM {table} WHERE {column} > {moment} ORDER BY 1 LIMIT {size}"
        return int(db.rows(f"SELECT max({column}) FROM ({batch}) AS batch")[0][0] or moment)

    return Cursor(after(cursor.traces_ns, *_TRACES), after(cursor.verdicts_ns, *_VERDICTS))


def verdicts(db: Store, after: Cursor, upto: Cursor) -> list[RunVerdict]:
    checked = f"checked_ns > {after.verdicts_ns} AND checked_ns <= {upto.verdicts_ns}"
    return select(db, RunVerdict, f"stored_verdicts WHERE {checked}")


def runs(db: Store, after: Cursor, upto: Cursor) -> list[tuple[Run, int]]:
    """List the runs whose trace gained a span, each with the moment at which it last did."""
    changed = f"changed_ns > {after.traces_ns} AND changed_ns <= {upto.traces_ns}"
    moments = dict(db.rows(f"SELECT trace_id, changed_ns FROM stored_traces WHERE {changed}"))
    among = f"trace_id IN (SELECT trace_id FROM stored_traces WHERE {changed})"
    found = read(db, Run, f"stored_runs WHERE {among}") if moments else []
    return [(run, moments[run.trace_id]) for run in found]

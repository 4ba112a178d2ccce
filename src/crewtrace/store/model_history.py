"""Finds when each model first answered, reading each stretch of the spans only once."""

from __future__ import annotations

from functools import lru_cache

from crewtrace.store.protocol import SqlRunner
from crewtrace.store.selection import Selection


class ModelHistory:
    """The first answers in one store. No column of a run names its models, so spans must."""

    def __init__(self) -> None:
        self._of = lru_cache(maxsize=64)(_FirstAnswers)

    def first_answers(self, db: SqlRunner, selection: Selection) -> dict[str, int]:
        """Say when each model first answered one of the runs, even one that has been pruned."""
        return self._of(selection).brought_up_to_date(db)


class _FirstAnswers:
    def __init__(self, selection: Selection) -> None:
        self._calls = "kind = 'llm' AND status = 'ok' AND model IS NOT NULL"
        if selection != Selection():
            self._calls += f" AND run_id IN (SELECT run_id FROM ({selection.sql()}))"
        self._known: tuple[int, dict[str, int]] = 0, {}  # one value, as threads share it

    def brought_up_to_date(self, db: SqlRunner) -> dict[str, int]:
        read_ns, firsts = self._known
        [(changed_ns, since_ns)] = db.rows(
            f"SELECT max(changed_ns), min(first_ns) FROM stored_traces WHERE changed_ns > {read_ns}"
        )
        if changed_ns is not None:
            calls = f"stored_spans WHERE start_ns >= {since_ns} AND {self._calls}"
            found = db.rows(f"SELECT model, min(start_ns) FROM {calls} GROUP BY 1")
            firsts = firsts | {model: min(at, firsts.get(model, at)) for model, at in found}
            self._known = changed_ns, firsts
        return firsts

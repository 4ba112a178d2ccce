"""Copies the spans of failing runs out in one scan, for the many queries that explain them.

Failing runs lie all over a store, so each of those queries would otherwise scan it.
"""

from __future__ import annotations

from dataclasses import dataclass

from crewtrace.rules.plan import Plan, Row, Runs
from crewtrace.store.sql_text import words_in

_MOST_OF_THE_RUNS = 0.25  # a copy of more saves little, and takes memory
_COPIED = """run_id, span_id, parent_span_id, kind, subject, status, error, start_ns, end_ns,
    agent, task, step, input_tokens, output_tokens, outcome, arguments, arguments_digest"""


@dataclass(frozen=True)
class _WithCopy(Runs):
    copy: str
    not_copied: frozenset[str]

    def _dicts(self, query: str) -> list[Row]:
        if self.not_copied.isdisjoint(words_in(query)):
            query = f"WITH stored_spans AS NOT MATERIALIZED (FROM {self.copy}) {query}"
        return super()._dicts(query)


def with_own_spans(runs: Runs, plan: Plan) -> Runs:
    """Give the same runs. A query that may read some other column still goes to the store."""
    db = plan.db
    [(count,)] = db.rows(f"SELECT count(*) FROM {runs.table} r WHERE {runs.condition}")
    if not db.is_snapshot or count > plan.run_count * _MOST_OF_THE_RUNS:
        return runs
    copy = plan.table(f"SELECT {_COPIED} FROM {plan.stored_spans_of(runs.membership)}")
    not_copied = frozenset(row[0] for row in db.rows("DESCRIBE stored_spans")) - words_in(_COPIED)
    table = plan.table(f"SELECT * FROM {runs.table} r WHERE {runs.condition}")
    return _WithCopy(db, table, "TRUE", copy, not_copied)

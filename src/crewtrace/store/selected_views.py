"""The views as a user's query sees them: with the selected runs alone."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import duckdb

VIEWS = ("runs", "spans", "llm_calls", "embedding_calls", "tool_calls", "scores")


class Narrowing(NamedTuple):
    """The condition on the views that have a row for a run, and that on the views of spans."""

    runs: str
    spans: str

    def selects(self, schema: str = "") -> dict[str, str]:
        return {
            view: f"SELECT * FROM {schema}{view}"
            f" WHERE {self.spans if view == 'spans' or view.endswith('_calls') else self.runs}"
            for view in VIEWS
        }


@contextmanager
def narrowed_views(
    connection: duckdb.DuckDBPyConnection, narrowing: Narrowing | None
) -> Iterator[None]:
    """Hides each view behind a temporary one."""
    if narrowing is None:
        yield
        return
    [(catalog,)] = connection.execute("SELECT current_database()").fetchall()
    schema = '"' + catalog.replace('"', '""') + '".main.'
    for view, select in narrowing.selects(schema).items():
        connection.execute(f"CREATE TEMP VIEW {view} AS {select}")
    try:
        yield
    finally:
        for view in VIEWS:
            connection.execute(f"DROP VIEW IF EXISTS temp.main.{view}")

"""Implements `Store` on a DuckDB connection."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import duckdb

from crewtrace.store.protocol import VIEWS, Rows, Store, ViewFilter
from crewtrace.store.sql_text import identifier, literal

if TYPE_CHECKING:
    from crewtrace.model.span import Span
    from crewtrace.store.merge import Added

_MOST_JOINED = 4


class DuckDBStore(Store):
    is_snapshot = True

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def execute(self, sql: str) -> None:
        self.connection.execute(sql)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def dicts(self, sql: str) -> list[dict[str, Any]]:
        rows = self.rows(sql)
        names = [column[0] for column in self.connection.description or ()]
        return [dict(zip(names, row, strict=True)) for row in rows]

    @contextmanager
    def transaction(self, *, is_bulk: bool = False) -> Iterator[None]:
        """Commit the block's writes together. After an error, closing the store undoes them."""
        # A commit also joins a few short row groups by writing them again, unless it is bulk.
        self.connection.execute(f"SET max_vacuum_tasks = {0 if is_bulk else _MOST_JOINED}")
        self.connection.begin()
        yield
        self.connection.commit()

    def merge(self, spans: Iterable[Span]) -> Added:
        from crewtrace.store.duckdb.merge import merge

        return merge(self.connection, spans)

    def put(self, table: str, rows: Rows, *, key: Sequence[str] = (), within: str = "") -> None:
        import pyarrow

        if within:
            self.execute(f"DELETE FROM {table} WHERE {within}")
        if not rows:
            return
        self.connection.register("given", pyarrow.Table.from_pylist(rows))
        if same := " AND ".join(f"{table}.{column} = given.{column}" for column in key):
            self.execute(f"DELETE FROM {table} USING given WHERE {same}")
        self.execute(f"INSERT INTO {table} BY NAME SELECT * FROM given")
        self.connection.unregister("given")

    @contextmanager
    def user_result(
        self, query: str, views: ViewFilter | None
    ) -> Iterator[duckdb.DuckDBPyRelation | None]:
        with self._filtered(views):
            yield self.connection.sql(query)

    def user_table(
        self, name: str, query: str, views: ViewFilter, most_rows: int, most_seconds: float
    ) -> list[str]:
        # As text, the query cannot close a bracket of ours.
        select = f"SELECT * FROM query({literal(query)}) LIMIT {most_rows}"
        with self._filtered(views):
            alarm = threading.Timer(most_seconds, self.connection.interrupt)
            alarm.start()
            try:
                self.execute(f"CREATE TEMP TABLE {name} AS {select}")
            except duckdb.InterruptException:
                raise TimeoutError from None
            finally:
                alarm.cancel()
        return [column for column, *_ in self.rows(f"DESCRIBE {name}")]

    @contextmanager
    def _filtered(self, views: ViewFilter | None) -> Iterator[None]:
        """Hide each view behind a temporary one that has the selected runs alone."""
        if views is None:
            yield
            return
        [(catalog,)] = self.rows("SELECT current_database()")
        for view, select in views.selects(f"{identifier(catalog)}.main.").items():
            self.execute(f"CREATE TEMP VIEW {view} AS {select}")
        try:
            yield
        finally:
            for view in VIEWS:
                self.execute(f"DROP VIEW IF EXISTS temp.main.{view}")

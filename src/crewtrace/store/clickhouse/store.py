"""Implements `Store` on a ClickHouse session, by translating DuckDB's SQL."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import timezone
from functools import partial
from typing import TYPE_CHECKING, Any

import duckdb
from sqlglot import exp

from crewtrace.errors import CrewtraceError
from crewtrace.store.clickhouse import retention, schema
from crewtrace.store.clickhouse.session import ClickHouseSession, TookTooLong
from crewtrace.store.clickhouse.sql import terms
from crewtrace.store.clickhouse.sql.parser import Node, refusal, statements
from crewtrace.store.clickhouse.sql.queries import Sources, Translator
from crewtrace.store.clickhouse.sql.relations import Relation, RelationColumn, Table
from crewtrace.store.clickhouse.sql.terms import Term, Untranslatable
from crewtrace.store.duckdb import schema as duckdb_schema
from crewtrace.store.duckdb.connection import CONFINE, connect
from crewtrace.store.protocol import Rows, Store, ViewFilter
from crewtrace.store.sql_text import identifier
from crewtrace.store.user_query import distinct

if TYPE_CHECKING:
    from crewtrace.model.span import Span
    from crewtrace.store.merge import Added

_table_numbers = itertools.count()


class ClickHouseStore(Store):
    is_snapshot = False

    def __init__(self, session: ClickHouseSession, state: schema.SchemaState) -> None:
        self.session = session
        self.state = state
        self._tables = schema.tables(session.database, retention.unexpired(state))
        self._temporary: list[str] = []

    def close(self) -> None:
        """Drop the temporary tables, which a server would hold until the session timed out."""
        if self._temporary and self.session.location.server:
            with suppress(CrewtraceError):
                self.session.command(f"DROP TEMPORARY TABLE IF EXISTS {', '.join(self._temporary)}")

    def execute(self, sql: str) -> None:
        [node] = statements(sql)
        if not (isinstance(node, exp.Create) and node.find(exp.TemporaryProperty)):
            raise refusal(node)
        self._keep(node.this.name, self._translated(node.expression))

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        [node] = statements(sql)
        return self._fetched(self._translated(node))

    def dicts(self, sql: str) -> list[dict[str, Any]]:
        [node] = statements(sql)
        relation = self._translated(node)
        names = [column.name for column in relation.columns]
        return [dict(zip(names, row, strict=True)) for row in self._fetched(relation)]

    @contextmanager
    def transaction(self, *, is_bulk: bool = False) -> Iterator[None]:
        """Do nothing: each write can be made again, and the later ones rest on the earlier."""
        yield

    def merge(self, spans: Iterable[Span]) -> Added:
        from crewtrace.store.clickhouse.merge import merge

        return merge(self.session, spans, self.state.oldest_ns)

    def put(self, table: str, rows: Rows, *, key: Sequence[str] = (), within: str = "") -> None:
        """Write the rows and the deletions in one insert. They replace by the table's own key."""
        names, key = [column.name for column in self._tables[table].columns], schema.keys()[table]
        given = {tuple(row[name] for name in key) for row in rows}
        stored = self.dicts(f"SELECT * FROM {table} WHERE {within}") if within else []
        stale = [row for row in stored if tuple(row[name] for name in key) not in given]
        if table == "stored_scores":  # the later score wins, whichever writer is the slower
            names.append("row_version")
            rows, stale = (
                [{**row, "row_version": max(0, row["scored_ns"])} for row in each]
                for each in (rows, stale)
            )
        self.session.insert(
            table,
            {name: schema.types()[table][name] for name in [*names, "row_deleted"]},
            [
                [*(row[name] for name in names), is_deleted]
                for is_deleted, each in enumerate((rows, stale))
                for row in each
            ],
        )

    @contextmanager
    def user_result(
        self, query: str, views: ViewFilter | None
    ) -> Iterator[duckdb.DuckDBPyRelation | None]:
        """Fetch the rows from ClickHouse, and let DuckDB give them names, types and spelling."""
        import pyarrow

        with _empty_store() as empty:
            [node] = _one(query)
            if isinstance(node, exp.Describe):
                yield empty.sql(query)
                return
            shape, relation = self._user_query(empty, query, views)
            rows = self._fetched(relation)
            columns = {f"c{n}": [row[n] for row in rows] for n in range(len(shape.columns))}
            empty.register("fetched", pyarrow.table(columns))
            casts = (
                f"CAST({column} AS {type_}) AS {identifier(name)}"
                for column, type_, name in zip(columns, shape.types, shape.columns, strict=True)
            )
            yield empty.sql(f"SELECT {', '.join(casts)} FROM fetched")

    def user_table(
        self, name: str, query: str, views: ViewFilter, most_rows: int, most_seconds: float
    ) -> list[str]:
        with _empty_store() as empty:
            shape, relation = self._user_query(empty, query, views)
            pairs = zip(distinct(shape.columns), relation.columns, strict=True)
        columns = [RelationColumn(its_name, column.term) for its_name, column in pairs]
        limited = Relation(
            columns, lambda read: f"SELECT * FROM ({relation.sql(read)}) LIMIT {most_rows}"
        )
        try:
            self._keep(name, limited, max_execution_time=most_seconds)
        except TookTooLong:
            raise TimeoutError from None
        return [column.name for column in columns]

    def _user_query(
        self, empty: duckdb.DuckDBPyConnection, query: str, views: ViewFilter | None
    ) -> tuple[duckdb.DuckDBPyRelation, Relation]:
        """Bind the query in DuckDB, so that a mistake reads the same, then translate it."""
        [node] = _one(query)
        if not isinstance(node, exp.Query):
            raise CrewtraceError(
                "A ClickHouse store takes one SELECT or DESCRIBE, and is only read"
            )
        shape = empty.sql(query)
        translator = Translator()
        sources = schema.sources(translator, self._tables)
        filtered = {
            view: partial(translator.query, statements(select)[0], sources, True)
            for view, select in (views.selects() if views else {}).items()
        }
        relation = _bounded(translator, node, {**sources, **filtered}, is_own=False)
        if len(relation.columns) != len(shape.columns):
            raise Untranslatable("this way of choosing columns")
        return shape, relation

    def _translated(self, node: Node) -> Relation:
        translator = Translator()
        return _bounded(translator, node, schema.sources(translator, self._tables), is_own=True)

    def _keep(self, name: str, relation: Relation, **settings: object) -> None:
        table = f"scratch{next(_table_numbers)}"
        columns = [
            RelationColumn(column.name, Term(f"k{n}", column.term.kind))
            for n, column in enumerate(relation.columns)
        ]
        listed = ", ".join(f"{term.sql} {_type(term.kind)}" for _, term in columns)
        self._temporary.append(table)
        # CREATE ... AS SELECT would plan the query twice.
        self.session.command(f"CREATE TEMPORARY TABLE {table} ({listed}) ENGINE = Memory")
        self.session.command(f"INSERT INTO {table} {relation.whole()}", **settings)
        self._tables[name.lower()] = Table(table, columns)

    def _fetched(self, relation: Relation) -> list[tuple[Any, ...]]:
        readers = [(n, _reader(c.term.kind)) for n, c in enumerate(relation.columns)]
        needed = [(n, reader) for n, reader in readers if reader]
        rows = []
        for found in self.session.rows(relation.whole()):
            row = list(found)
            for n, reader in needed:
                row[n] = None if row[n] is None else reader(row[n])
            rows.append(tuple(row))
        return rows


def _one(query: str) -> list[Node]:
    if len(found := statements(query)) != 1:
        raise CrewtraceError("A ClickHouse store takes one statement at a time")
    return found


def _bounded(translator: Translator, node: Node, sources: Sources, *, is_own: bool) -> Relation:
    try:
        return translator.query(node, sources, is_own)
    except RecursionError:
        raise CrewtraceError("the query is nested too deep. Flatten it") from None


def _type(kind: str) -> str:
    if kind.endswith(terms.LIST):
        return f"Array({_type(kind.removesuffix(terms.LIST))})"
    return f"Nullable({'Int128' if kind == terms.INT else terms.TYPES[kind]})"  # a sum is so wide


def _reader(kind: str) -> Callable[[Any], Any] | None:
    """Give a function that turns ClickHouse's value into the one DuckDB's client would give."""
    if kind.endswith(terms.LIST):
        item = _reader(kind.removesuffix(terms.LIST))
        return item and (lambda items: [None if each is None else item(each) for each in items])
    readers: dict[str, Callable[[Any], Any]] = {
        terms.BOOL: bool,
        terms.JSON: terms.unmarked,
        terms.STRUCT: lambda text: json.loads(terms.unmarked(text)),
        terms.TIME: lambda t: t.astimezone(timezone.utc).replace(tzinfo=None) if t.tzinfo else t,
    }
    return readers.get(kind)


@contextmanager
def _empty_store() -> Iterator[duckdb.DuckDBPyConnection]:
    with closing(connect(write=False)) as connection:
        duckdb_schema.migrate(connection, 0)
        connection.execute(CONFINE)
        yield connection

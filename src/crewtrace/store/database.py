"""The store, opened for reading or for writing."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from crewtrace.errors import CrewtraceError
from crewtrace.store import schema
from crewtrace.store.access import OWN_WAIT_S, Engine, connected, turn
from crewtrace.store.fold import fold
from crewtrace.store.location import Location, locate
from crewtrace.store.selected_views import Narrowing, narrowed_views
from crewtrace.store.spool import pending_files
from crewtrace.store.sql_text import literal

if TYPE_CHECKING:
    from crewtrace.model.span import Span
    from crewtrace.store.merge import Added

# Users' SQL runs on a reading connection, and may come from a rule file that someone else wrote.
# With external access off, COPY can still overwrite the database itself, so no file may be opened.
CONFINE = """
SET GLOBAL TimeZone = 'UTC';
SET enable_external_access = false;
SET disabled_filesystems = 'LocalFileSystem';
SET lock_configuration = true;
"""
_MOST_JOINED = 4


class NoStore(CrewtraceError):
    """Nothing has been captured or imported at this location."""

    def __init__(self, location: Location) -> None:
        super().__init__(
            f"there is no store at {location}. Trace a crew with `crewtrace run -- COMMAND`,"
            " import traces with `crewtrace import FILE`, or name another store with --store"
        )


class Database:
    """A store in ClickHouse has these methods too, and takes the same SQL. It has no connection."""

    is_snapshot = True  # nobody else writes while it is open, and no write is seen half done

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

    def column_names(self, table: str) -> list[str]:
        return [name for name, *_ in self.rows(f"DESCRIBE {table}")]

    @contextmanager
    def transaction(self, *, is_rush: bool = False) -> Iterator[None]:
        """After an error, closing the store undoes it.

        A commit also joins short row groups, by writing them again: a few, and in a rush none.
        """
        self.connection.execute(f"SET max_vacuum_tasks = {0 if is_rush else _MOST_JOINED}")
        self.connection.begin()
        yield
        self.connection.commit()

    def merge(self, spans: Iterable[Span]) -> Added:
        from crewtrace.store.merge import merge

        return merge(self.connection, spans)

    def put(
        self,
        table: str,
        rows: Sequence[Mapping[str, Any]],
        *,
        key: Sequence[str] = (),
        within: str | None = None,
    ) -> None:
        """The rows replace those with the same key, and all those that meet `within`."""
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
    def users_result(
        self, query: str, narrowing: Narrowing | None
    ) -> Iterator[duckdb.DuckDBPyRelation | None]:
        """That of a query which a user wrote. None for a statement with no result, such as COPY."""
        with narrowed_views(self.connection, narrowing):
            yield self.connection.sql(query)

    def users_table(
        self, name: str, query: str, narrowing: Narrowing, most_rows: int, most_seconds: float
    ) -> None:
        """Keeps that result in a temporary table. Raises TimeoutError."""
        # As text, the query cannot close a bracket of ours.
        select = f"SELECT * FROM query({literal(query)}) LIMIT {most_rows}"
        with narrowed_views(self.connection, narrowing):
            alarm = threading.Timer(most_seconds, self.connection.interrupt)
            alarm.start()
            try:
                self.execute(f"CREATE TEMP TABLE {name} AS {select}")
            except duckdb.InterruptException:
                raise TimeoutError from None
            finally:
                alarm.cancel()


def writing(store: str | Path | None = None) -> AbstractContextManager[Database]:
    """The store, created, migrated and folded as need be. A file is this process's alone."""
    return folded(locate(store))


@contextmanager
def folded(
    location: Location, *, wait: bool = True, engine: Engine | None = None
) -> Iterator[Database]:
    if location.in_clickhouse:
        with _in_clickhouse(location, create=True, wait=wait) as database:
            yield database
        return
    with connected(location, write=True, wait=wait, engine=engine) as connection:
        fold(database := Database(connection), location)
        yield database


def _in_clickhouse(
    location: Location, *, create: bool, wait: bool = True
) -> AbstractContextManager[Database]:
    from crewtrace.store.clickhouse import opening

    return opening.folded(location, create=create, wait=wait)


@contextmanager
def reading(store: str | Path | None = None) -> Iterator[Database]:
    """Everything spooled so far, read-only. Folds wait for the block to end, so keep it short."""
    location = locate(store)
    with ExitStack() as stack:
        if location.in_clickhouse:
            yield stack.enter_context(_in_clickhouse(location, create=False))
            return
        try:
            connection = _up_to_date(location, stack)
        except OSError as error:
            raise CrewtraceError(f"cannot read the store {location}: {error}") from error
        connection.execute(CONFINE)
        yield Database(connection)


def _up_to_date(location: Location, stack: ExitStack) -> duckdb.DuckDBPyConnection:
    if not location.exists():
        raise NoStore(location)
    # A writer that was killed leaves a log, and until that is applied the file is not whole.
    is_whole = location.database.exists() and not Path(f"{location.database}.wal").exists()
    if is_whole and not pending_files(location):
        connection = stack.enter_context(connected(location, write=False))
        if schema.is_current(schema.stored_version(connection, location.database)):
            return connection
        stack.close()
    if not _is_writable(location):
        with turn(location, False, OWN_WAIT_S):  # others may be able to write, and be folding
            location = _copy(location, Path(stack.enter_context(tempfile.TemporaryDirectory())))
    with connected(location, write=True) as connection:
        fold(Database(connection), location)
    return stack.enter_context(connected(location, write=False))


def _is_writable(location: Location) -> bool:
    paths = (location.folder, location.spool, location.database)
    return all(os.access(path, os.W_OK) for path in paths if path.exists())


def _copy(location: Location, folder: Path) -> Location:
    """A read-only store is folded in a copy: leaving its spool out could hide a failing run."""
    copy = locate(folder)
    copy.create()
    for path in pending_files(location):
        shutil.copyfile(path, copy.spool / path.name)
    for suffix in ("", ".wal"):
        if (path := Path(f"{location.database}{suffix}")).exists():
            shutil.copyfile(path, f"{copy.database}{suffix}")
    return copy

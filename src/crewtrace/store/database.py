"""The store, opened for reading or for writing."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from crewtrace.errors import CrewtraceError
from crewtrace.store import schema
from crewtrace.store.access import connected
from crewtrace.store.fold import fold
from crewtrace.store.location import Location, locate
from crewtrace.store.spool import pending_files

# Users' SQL runs on a reading connection, and may come from a rule file that someone else wrote.
# With external access off, COPY can still overwrite the database itself, so no file may be opened.
_CONFINE = """
SET GLOBAL TimeZone = 'UTC';
SET enable_external_access = false;
SET disabled_filesystems = 'LocalFileSystem';
SET lock_configuration = true;
"""


class NoStore(CrewtraceError):
    """Nothing has been captured or imported at this location."""


class Database:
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
def writing(store: str | Path | None = None) -> Iterator[Database]:
    """The store for this process alone: created, migrated and folded as need be."""
    location = locate(store)
    with connected(location, write=True) as connection:
        fold(connection, location)
        yield Database(connection)


@contextmanager
def reading(store: str | Path | None = None) -> Iterator[Database]:
    """Everything spooled so far, read-only. Folds wait for the block to end, so keep it short."""
    location = locate(store)
    with ExitStack() as stack:
        try:
            connection = _up_to_date(location, stack)
        except OSError as error:
            raise CrewtraceError(f"cannot read the store {location}: {error}") from error
        connection.execute(_CONFINE)
        yield Database(connection)


def _up_to_date(location: Location, stack: ExitStack) -> duckdb.DuckDBPyConnection:
    if not location.exists():
        raise NoStore(
            f"there is no store at {location}. Trace a crew with `crewtrace run -- COMMAND`,"
            " import traces with `crewtrace import FILE`, or name another store with --store"
        )
    # A writer that was killed leaves a log, and until that is applied the file is not whole.
    is_whole = location.database.exists() and not Path(f"{location.database}.wal").exists()
    if is_whole and not pending_files(location):
        connection = stack.enter_context(connected(location, write=False))
        if schema.is_current(schema.stored_version(connection, location.database)):
            return connection
        stack.close()
    if not _is_writable(location):
        location = _copy(location, Path(stack.enter_context(tempfile.TemporaryDirectory())))
    with connected(location, write=True) as connection:
        fold(connection, location)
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

"""Opens a DuckDB store, with its spool folded in."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb

from crewtrace.errors import CrewtraceError
from crewtrace.store.duckdb import schema
from crewtrace.store.duckdb.connection import CONFINE, connected
from crewtrace.store.duckdb.store import DuckDBStore
from crewtrace.store.fold import fold
from crewtrace.store.location import Location, NoStore, locate
from crewtrace.store.locks import OWN_WAIT_S, store_lock
from crewtrace.store.protocol import Backend
from crewtrace.store.retention import Erased, Person, Pruned, Retention
from crewtrace.store.spool import pending_files


class DuckDBBackend(Backend):
    def __init__(self, location: Location) -> None:
        self._location = location

    @contextmanager
    def reading(self) -> Iterator[DuckDBStore]:
        with ExitStack() as stack:
            try:
                connection = _up_to_date(self._location, stack)
            except OSError as error:
                raise CrewtraceError(f"cannot read the store {self._location}: {error}") from error
            connection.execute(CONFINE)
            yield DuckDBStore(connection)

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[DuckDBStore]:
        with connected(self._location, write=True, wait=wait) as connection:
            fold(db := DuckDBStore(connection), self._location)
            yield db

    def check_retention(self, retention: Retention) -> None:
        """Accept any limit: a file can be kept by age and by size."""

    def prune(self, retention: Retention, *, dry_run: bool = False, fill: float = 1.0) -> Pruned:
        from crewtrace.store.duckdb import prune  # slow to import, as is erase

        if not self._location.exists():
            raise NoStore(self._location)
        with self.writing() as db:
            return prune.prune(db, self._location, retention, dry_run, fill)

    def erase(self, person: Person, *, dry_run: bool = False) -> Erased:
        from crewtrace.store import leftovers
        from crewtrace.store.duckdb import erase

        if not self._location.exists():
            raise NoStore(self._location)
        spooled = pending_files(self._location)
        with self.writing() as db:
            result = erase.erase(db, self._location, person, dry_run)
        if not dry_run:
            with self.writing():  # the fold drops what their runs have spooled meanwhile
                leftovers.require_taken(spooled)
        return result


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
        with store_lock(location, False, OWN_WAIT_S):  # others may be able to write, and be folding
            location = _copy(location, Path(stack.enter_context(tempfile.TemporaryDirectory())))
    with connected(location, write=True) as connection:
        fold(DuckDBStore(connection), location)
    return stack.enter_context(connected(location, write=False))


def _is_writable(location: Location) -> bool:
    paths = (location.folder, location.spool, location.database)
    return all(os.access(path, os.W_OK) for path in paths if path.exists())


def _copy(location: Location, folder: Path) -> Location:
    """Copy a read-only store, to fold it there: leaving its spool out could hide a failing run."""
    copy = locate(folder)
    copy.create()
    for path in pending_files(location):
        shutil.copyfile(path, copy.spool / path.name)
    for suffix in ("", ".wal"):
        if (path := Path(f"{location.database}{suffix}")).exists():
            shutil.copyfile(path, f"{copy.database}{suffix}")
    return copy

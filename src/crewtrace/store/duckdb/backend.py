"""Opens a DuckDB store, with its spool folded in."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb

from crewtrace.errors import CrewtraceError
from crewtrace.store import processes
from crewtrace.store.duckdb import schema, torn_blocks
from crewtrace.store.duckdb.connection import CONFINE, connected
from crewtrace.store.duckdb.store import DuckDBStore
from crewtrace.store.fold import fold
from crewtrace.store.location import Location, NoStore, locate
from crewtrace.store.locks import OWN_WAIT_S, StoreBusy, store_lock
from crewtrace.store.protocol import Backend
from crewtrace.store.retention import Erased, Person, Pruned, Retention
from crewtrace.store.spool import needs_fold, pending_files

_FOLD_S = 0.25  # most folds are over by then
_POLL_S = 0.02
_MOST_COPIED = 256 << 20  # bytes
_LEFT_BY_A_KILL = (".wal", torn_blocks.MARK)  # until the next writer, the file is not whole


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
    def reading_unfolded(self, wait_s: float) -> Iterator[DuckDBStore]:
        location = self._location
        if not location.database.exists():
            raise NoStore(location)
        with ExitStack() as stack:
            connection = _despite_a_writer(location, wait_s, stack)
            if not schema.is_current(schema.stored_version(connection, location.database)):
                # Only a writer can migrate it.
                stack.close()
                connection = _up_to_date(location, stack)
            yield DuckDBStore(connection)

    def stamp(self) -> object:
        return _stamp(self._location)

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
    left = (Path(f"{location.database}{suffix}").exists() for suffix in _LEFT_BY_A_KILL)
    is_whole = location.database.exists() and not any(left)
    if is_whole and not needs_fold(location):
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


def _despite_a_writer(
    location: Location, wait_s: float, stack: ExitStack
) -> duckdb.DuckDBPyConnection:
    """Connect for reading: to a copy of the database, if another process keeps it locked."""
    began = time.monotonic()
    while True:
        try:
            return stack.enter_context(connected(location, write=False, wait=False))
        except StoreBusy as busy:
            waited_s = time.monotonic() - began
            if waited_s >= wait_s:
                raise
            # Closing a file drops every lock that this process has on it, so never copy its own.
            may_copy = busy.is_another_process and waited_s >= _FOLD_S
        if may_copy and (copy := _still_copy(location, stack)):
            return stack.enter_context(connected(copy, write=False))
        time.sleep(_POLL_S)


def _still_copy(location: Location, stack: ExitStack) -> Location | None:
    """Copy the database, unless it is large or is written meanwhile. It is as after a crash."""
    before = _stamp(location)
    if sum(size for _, size, _ in before) > _MOST_COPIED:
        return None
    with ExitStack() as own, suppress(OSError):
        copy = locate(own.enter_context(tempfile.TemporaryDirectory()))
        _copy_database(location, copy)
        if _stamp(location) == before:
            stack.push(own.pop_all())
            return copy
    return None


def _stamp(location: Location) -> list[tuple[int, int, int]]:
    stamps = []
    for suffix in ("", ".wal"):
        with suppress(FileNotFoundError):
            found = Path(f"{location.database}{suffix}").stat()
            stamps.append((found.st_ino, found.st_size, found.st_mtime_ns))
    return stamps


def _is_writable(location: Location) -> bool:
    paths = (location.folder, location.spool, location.database)
    return all(os.access(path, os.W_OK) for path in paths if path.exists())


def _copy(location: Location, folder: Path) -> Location:
    """Copy a read-only store, to fold it there: leaving its spool out could hide a failing run."""
    copy = locate(folder)
    copy.create()
    for path in (*processes.gone(location), *pending_files(location)):
        shutil.copyfile(path, copy.spool / path.name)
    _copy_database(location, copy)
    return copy


def _copy_database(location: Location, copy: Location) -> None:
    for suffix in ("", *_LEFT_BY_A_KILL):
        if (path := Path(f"{location.database}{suffix}")).exists():
            shutil.copyfile(path, f"{copy.database}{suffix}")

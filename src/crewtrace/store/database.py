"""Opens a store for reading or writing. Only this module chooses between the engines."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

from crewtrace.store.location import Location, locate
from crewtrace.store.location import NoStore as NoStore
from crewtrace.store.locks import StoreBusy
from crewtrace.store.protocol import Backend, Store
from crewtrace.store.spool import needs_fold


def reading(store: str | Path | None = None) -> AbstractContextManager[Store]:
    """Open the store read-only, with all that is spooled. Keep the block short: folds wait."""
    return backend(locate(store)).reading()


def writing(store: str | Path | None = None) -> AbstractContextManager[Store]:
    """Open the store, created, migrated and folded as need be. A file is this process's alone."""
    return backend(locate(store)).writing()


def fold_if_free(location: Location) -> bool:
    """Fold the spool, unless another process has the database. False means the spans still wait."""
    if not needs_fold(location):
        return True
    try:
        with backend(location).writing(wait=False):
            return True
    except StoreBusy:
        return False


def backend(location: Location) -> Backend:
    """Import the location's engine. Raises CrewtraceError if its packages are missing."""
    if location.in_clickhouse:
        from crewtrace.store.clickhouse.backend import ClickHouseBackend

        return ClickHouseBackend(location)
    from crewtrace.store.duckdb.backend import DuckDBBackend

    return DuckDBBackend(location)

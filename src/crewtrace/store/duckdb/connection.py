"""Connects to the DuckDB file: one writer, or any number of readers."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import duckdb

from crewtrace.errors import CrewtraceError
from crewtrace.store.duckdb import schema, torn_blocks
from crewtrace.store.location import ROW_GROUP_SPANS, Location
from crewtrace.store.locks import OWN_WAIT_S, StoreBusy, store_lock
from crewtrace.store.sql_text import literal

OTHER_WAIT_S = 3.0  # for another program, such as a DuckDB shell left open

FOR_WRITING = f"STORAGE_VERSION 'v1.4.0', ROW_GROUP_SIZE {ROW_GROUP_SPANS}"
FOR_READING = f"READ_ONLY, ROW_GROUP_SIZE {ROW_GROUP_SPANS}"  # it decides how many threads scan
# Users' SQL runs on a reading connection, and may come from a rule file that someone else wrote.
# With external access off, COPY can still overwrite the database itself, so no file may be opened.
CONFINE = """
SET GLOBAL TimeZone = 'UTC';
SET enable_external_access = false;
SET disabled_filesystems = 'LocalFileSystem';
SET lock_configuration = true;
"""
_IN_USE = re.compile(
    "Could not set lock|already open|used by another process|file handle conflict|already attached"
)
_NO_ROOM = re.compile("No space left on device|quota exceeded")
_HOLDER = re.compile(r"(?:held|open) in\s+(.+?\(PID \d+\))")


class DiskFull(CrewtraceError):
    def __init__(self, location: Location) -> None:
        super().__init__(
            f"cannot write to the store {location}: the disk is full. Nothing is lost that was"
            " stored or spooled. Free some space and try again; a prune needs room for a copy of"
            " what it keeps"
        )


@contextmanager
def connected(
    location: Location, *, write: bool, wait: bool = True
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Connect, with the store as the default catalog. For writing it is created and migrated."""
    try:
        if write:
            location.create()
        with store_lock(location, write, OWN_WAIT_S if wait else 0):
            if write:
                discard_draft(location.database)  # a killed prune leaves a copy of the store
                if not location.database.exists():
                    _create(location.database)
            torn_blocks.mend(location)
            mark = torn_blocks.marked(location.database) if write else nullcontext()
            with mark, closing(connect(write)) as connection:
                _attach(connection, location, write, OTHER_WAIT_S if wait else 0)
                if write:
                    version = schema.stored_version(connection, location.database)
                    schema.migrate(connection, version)
                yield connection
    except (OSError, duckdb.Error) as error:
        if not write:
            raise  # from the caller's own queries
        if _NO_ROOM.search(str(error)):
            raise DiskFull(location) from error
        raise CrewtraceError(f"cannot write to the store {location}: {error}") from error


def connect(write: bool) -> duckdb.DuckDBPyConnection:
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": "",  # or DuckDB would spill prompts into the current folder
    }
    if write:
        config["threads"] = 1  # a fold may run inside a crew's process
        config["checkpoint_threshold"] = "1MB"  # a large commit is then not logged first
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false")
    return connection


def draft_of(database: Path) -> Path:
    """Give the path where the file's successor is built: beside the real file, not a link."""
    return Path(f"{database.resolve()}.new")


def discard_draft(database: Path) -> None:
    for suffix in ("", ".wal"):
        Path(f"{draft_of(database)}{suffix}").unlink(missing_ok=True)


def _create(path: Path) -> None:
    """Build the file under another name, so that a kill never leaves half a database."""
    draft = draft_of(path)
    Path(f"{path}.wal").unlink(missing_ok=True)
    with closing(connect(write=True)) as connection:
        connection.execute(f"ATTACH {literal(str(draft))} AS store ({FOR_WRITING}); USE store")
        draft.chmod(0o600)
        schema.migrate(connection, 0)
        connection.execute("CHECKPOINT store")
    draft.rename(path.resolve())


def _attach(
    connection: duckdb.DuckDBPyConnection, location: Location, write: bool, wait_s: float
) -> None:
    options = f"TYPE duckdb, {FOR_WRITING if write else FOR_READING}"
    deadline = time.monotonic() + wait_s
    while True:
        try:
            path = literal(str(location.database))
            connection.execute(f"ATTACH {path} AS store ({options}); USE store")
            return
        except duckdb.Error as error:
            if _NO_ROOM.search(str(error)):
                raise DiskFull(location) from error
            if not _IN_USE.search(str(error)):
                raise CrewtraceError(f"cannot open {location.database}: {error}") from error
            if time.monotonic() >= deadline:
                holder = _HOLDER.search(str(error))
                raise StoreBusy(location, holder[1] if holder else "another connection") from error
        time.sleep(0.05)

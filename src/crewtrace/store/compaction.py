"""A copy of the database without some rows, which can then take its place."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from crewtrace.store.access import FOR_WRITING, discard_draft, draft_of
from crewtrace.store.database import Database
from crewtrace.store.location import Location
from crewtrace.store.sql_text import literal


def settled_size(db: Database, location: Location) -> int:
    """The file's size, with everything committed in it."""
    db.execute("CHECKPOINT store")
    return location.database.stat().st_size


@contextmanager
def draft(db: Database, location: Location) -> Iterator[Draft]:
    """`db` is open for writing, and so holds the store's lock."""
    copy = Draft(db, location.database)
    try:
        yield copy
    finally:
        with suppress(OSError):
            discard_draft(location.database)


class Draft:
    def __init__(self, db: Database, database: Path) -> None:
        self._db = db
        self._database = database.resolve()
        self._path = draft_of(database)

    def write(self, removals: Mapping[str, str]) -> int:
        """Copy all but the rows that meet their table's condition. Gives the copy's size."""
        discard_draft(self._database)
        self._db.execute(f"ATTACH {literal(str(self._path))} AS draft (TYPE duckdb, {FOR_WRITING})")
        shutil.copymode(self._database, self._path)
        self._db.execute("COPY FROM DATABASE store TO draft (SCHEMA)")
        for schema, table in self._db.rows(  # the user's own tables too
            "SELECT schema_name, table_name FROM duckdb_tables()"
            " WHERE database_name = 'store' ORDER BY table_oid"
        ):
            name = f"{_quoted(schema)}.{_quoted(table)}"
            goes = removals.get(table, "FALSE") if schema == "main" else "FALSE"
            self._db.execute(f"INSERT INTO draft.{name} FROM store.{name} WHERE NOT ({goes})")
        self._db.execute("CHECKPOINT draft; DETACH draft")
        return self._path.stat().st_size

    def put_in_place(self) -> None:
        """The connection is of no more use."""
        if os.name == "posix" and os.getuid() == 0:  # or `sudo` would lock the owner out
            status = self._database.stat()
            os.chown(self._path, status.st_uid, status.st_gid)
        # Detached first, so that the old file's log can never be applied to the new one.
        self._db.execute("CHECKPOINT store; USE memory; DETACH store")
        self._path.replace(self._database)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'

"""Spares each write a start of DuckDB, and each new store its migrations.

Together they take longer than most tests. The files, locks and SQL are the real ones. The store's
own tests do without this, as subprocesses do.
"""

import os
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pytest

from crewtrace.store.duckdb import backend, connection

_connect, _create = connection.connect, connection._create
_idle = defaultdict(list)  # by process, since a fork must not use its parent's


class _Borrowed:
    """A connection whose DuckDB goes on running when it is closed."""

    def __init__(self):
        try:
            self._instance = _idle[os.getpid()].pop()
        except IndexError:
            self._instance = _connect(write=True)
        self._cursor = self._instance.cursor()
        self._cursor.execute("SET enable_progress_bar = false")

    def __getattr__(self, name):
        return getattr(self._cursor, name)

    def close(self):
        self._cursor.close()
        try:
            self._instance.execute("DETACH store; RESET max_vacuum_tasks")
        except duckdb.Error:  # it was never attached, or a prune has replaced it
            self._instance.close()
        else:
            _idle[os.getpid()].append(self._instance)


@cache
def _empty_database():
    with tempfile.TemporaryDirectory() as folder:
        _create(path := Path(folder, "empty.duckdb"))
        return path.read_bytes()


def _copy_empty(path):
    draft = connection.draft_of(path)
    draft.write_bytes(_empty_database())
    draft.chmod(0o600)
    draft.rename(path.resolve())


@contextmanager
def unconfined():
    """Read on a running DuckDB too. One that has been confined can never open another store."""
    connect = connection.connect
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "connect", lambda write: connect(write) if write else _Borrowed())
        patch.setattr(backend, "CONFINE", "SET SESSION TimeZone = 'UTC'")
        yield


@pytest.fixture(autouse=True, scope="module")
def warm_store():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            connection, "connect", lambda write: _Borrowed() if write else _connect(write)
        )
        patch.setattr(connection, "_create", _copy_empty)
        yield

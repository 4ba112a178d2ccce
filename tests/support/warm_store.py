"""Spares each connection a start of DuckDB, and each new store its migrations.

Together they take longer than most tests. The files, locks and SQL are the real ones. A confined
DuckDB can never open another store, so confinement waits until a user's SQL is about to run.
Subprocesses do without all this, as do tests that override `warm_store`.
"""

import os
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pytest

from crewtrace.store.duckdb import connection
from crewtrace.store.duckdb.store import DuckDBStore

_connect, _create = connection.connect, connection._create
_idle = defaultdict(list)


class _Borrowed:
    """A connection whose DuckDB goes on running when it is closed."""

    def __init__(self, write):
        self._pool = _idle[os.getpid(), write]  # a fork must not use its parent's
        try:
            self._instance = self._pool.pop()
        except IndexError:
            self._instance = _connect(write)
        self._cursor = self._instance.cursor()
        self._cursor.execute("SET enable_progress_bar = false")
        self._is_to_be_confined = self._is_confined = False

    def __getattr__(self, name):
        return getattr(self._cursor, name)

    def execute(self, sql, *parameters):
        if sql == connection.CONFINE:
            self._is_to_be_confined, sql = True, "SET GLOBAL TimeZone = 'UTC'"
        return self._cursor.execute(sql, *parameters)

    def confine(self):
        if self._is_to_be_confined and not self._is_confined:
            self._is_confined = True
            self._cursor.execute(connection.CONFINE)

    def close(self):
        self._cursor.close()
        if self._is_confined or not self._detach():
            self._instance.close()
        else:
            self._pool.append(self._instance)

    def _detach(self):
        try:
            return self._instance.execute("DETACH store; RESET max_vacuum_tasks")
        except duckdb.Error:  # it was never attached, or a prune has replaced it
            return None


def _borrow(write):
    # A module that is first imported during a test keeps this function, and may attach no store.
    is_for_a_store = sys._getframe(1).f_globals is vars(connection)
    return _Borrowed(write) if is_for_a_store else _connect(write)


def _confining(method):
    def confined(db, *args, **kwargs):
        if isinstance(db.connection, _Borrowed):
            db.connection.confine()
        return method(db, *args, **kwargs)

    return confined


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


@pytest.fixture(autouse=True, scope="module")
def warm_store():
    with warm():
        yield


@contextmanager
def warm():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "connect", _borrow)
        patch.setattr(connection, "_create", _copy_empty)
        for name in ("user_result", "user_table"):
            patch.setattr(DuckDBStore, name, _confining(getattr(DuckDBStore, name)))
        yield

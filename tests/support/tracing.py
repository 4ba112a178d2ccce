"""The `traced` fixture: capture into a store of the test's own."""

import logging
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest

import crewtrace
from crewtrace.store.database import reading
from crewtrace.tracing import faults


@dataclass
class Traced:
    store: Path

    def sql(self, query):
        crewtrace.flush()
        with reading(str(self.store)) as db:
            return db.dicts(query)


@contextmanager
def without_faults():
    """Fails if crewtrace swallows a fault in the block, in this process or a fork of it."""
    faults.counts.clear()  # or a fault that an earlier test met would not be logged again
    with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log:
        handler = logging.StreamHandler(log)
        handler.addFilter(
            lambda entry: entry.exc_info and entry.exc_info[0] is faults.InternalFault
        )
        faults.logger.addHandler(handler)
        try:
            yield
        finally:
            faults.logger.removeHandler(handler)
        log.seek(0)
        logged = log.read()
    # The log outlasts a reset of the counts, and the counts outlast a silenced logger.
    assert not logged and not faults.counts["fault"], f"crewtrace swallowed a fault\n{logged}"


@contextmanager
def tracing(store, *, faulty=False, **options):
    """What the fixture does, for a block or a fixture of wider scope."""
    import crewai  # noqa: F401  capture starts once CrewAI is there

    faults.counts.clear()
    with nullcontext() if faulty else without_faults():
        crewtrace.instrument(store=store, **options)
        try:
            yield Traced(store)
        finally:
            crewtrace.uninstrument()


@pytest.fixture
def traced(tmp_path, request):
    """Fails the test if crewtrace swallowed a fault, unless it is marked `faulty`."""
    faulty = request.node.get_closest_marker("faulty") is not None
    with tracing(tmp_path / "store", faulty=faulty) as session:
        yield session

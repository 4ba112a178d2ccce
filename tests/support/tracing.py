"""The `traced` fixture: capture into a store of the test's own."""

from contextlib import contextmanager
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
def tracing(store, **options):
    """What the fixture does, for a fixture of wider scope."""
    import crewai  # noqa: F401  capture starts once CrewAI is there

    faults.counts.clear()
    crewtrace.instrument(store=store, **options)
    try:
        yield Traced(store)
    finally:
        crewtrace.uninstrument()


@pytest.fixture
def traced(tmp_path, request):
    """Fails the test if crewtrace swallowed a fault, unless it is marked `faulty`."""
    with tracing(tmp_path / "store") as session:
        yield session
    if not request.node.get_closest_marker("faulty"):
        assert not faults.counts["fault"], "crewtrace swallowed a fault. See the captured log."

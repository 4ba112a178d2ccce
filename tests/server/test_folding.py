import itertools

import pytest

from crewtrace.errors import CrewtraceError
from crewtrace.server.background import FoldTask
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter, pending_files
from tests.store.building import protobuf, span

RUSH = 1 << 20


@pytest.fixture
def location(tmp_path):
    return locate(tmp_path / "store")


@pytest.fixture
def waits_after(location):
    """Spools about that many bytes, takes one step, and says whether spans still wait."""
    writer, folding, numbers = SpoolWriter(location), FoldTask(location), itertools.count()

    def step(size):
        if size:
            writer.append(protobuf(span(f"s{next(numbers)}", attributes={"text": "x" * size})))
        folding.step()
        return bool(pending_files(location))

    yield step
    folding.finish()


def test_a_trickle_is_folded_at_once(waits_after):
    assert [waits_after(100), waits_after(100)] == [False, False]


def test_each_rush_is_gathered_until_it_slows(waits_after):
    sizes = (RUSH, RUSH, 100, RUSH, 0)
    assert [waits_after(size) for size in sizes] == [True, True, False, True, False]


def test_a_rush_that_goes_on_is_still_folded(waits_after):
    assert [waits_after(RUSH) for _ in range(16)] == [True] * 15 + [False]


def test_a_rush_does_not_hide_that_folds_fail(waits_after, location):
    location.create()
    location.database.write_text("not a database")
    for size in (100, RUSH, RUSH):
        with pytest.raises(CrewtraceError, match="cannot open"):
            waits_after(size)
    location.database.unlink()
    assert not waits_after(RUSH)

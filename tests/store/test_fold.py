import random

import pytest

from crewtrace.store import fold, spool
from crewtrace.store.database import fold_if_free, reading
from crewtrace.store.duckdb.store import DuckDBStore
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter, pending_files
from tests.store.building import ours, protobuf, root

TABLES = ("stored_spans ORDER BY trace_id, span_id", "stored_runs ORDER BY run_id")


def contents(location):
    with reading(location.folder) as db:
        return [db.rows(f"FROM {table}") for table in TABLES]


def spool_runs(location, runs, seed=0):
    """Each span as it starts and as it ends, in any order."""
    frames = [
        protobuf(make(name, parent, run=run, trace=run, ended=ended))
        for run in runs
        for name, parent, make in (
            ("crew", None, root),
            ("lookup", "crew", lambda *given, **options: ours("tool", *given, **options)),
        )
        for ended in (False, True)
    ]
    random.Random(seed).shuffle(frames)
    writer = SpoolWriter(location)
    for frame in frames:
        writer.append(frame)


@pytest.mark.parametrize(("batch_spans", "commit_bytes"), [(1, 10**9), (3, 2000), (100, 1)])
def test_batches_and_commits_of_any_size_store_the_same(
    tmp_path, monkeypatch, batch_spans, commit_bytes
):
    at_once, in_parts = locate(tmp_path / "at once"), locate(tmp_path / "in parts")
    spool_runs(at_once, "abcd")
    expected = contents(at_once)
    monkeypatch.setattr(spool, "FILE_BYTES", 700)
    monkeypatch.setattr(fold, "_BATCH_SPANS", batch_spans)
    monkeypatch.setattr(fold, "_COMMIT_BYTES", commit_bytes)
    spool_runs(in_parts, "abcd", seed=1)
    assert len(pending_files(in_parts)) > 3
    assert contents(in_parts) == expected
    assert list(map(len, expected)) == [8, 4]


def test_a_fold_that_fails_halfway_is_made_again_whole(tmp_path, monkeypatch):
    location = locate(tmp_path / "store")
    merge = DuckDBStore.merge

    def fails_halfway(db, spans):
        merge(db, spans)
        raise MemoryError

    spool_runs(location, "ab")
    with monkeypatch.context() as patched, pytest.raises(MemoryError):
        patched.setattr(DuckDBStore, "merge", fails_halfway)
        fold_if_free(location)
    assert fold_if_free(location)
    assert list(map(len, contents(location))) == [4, 2]

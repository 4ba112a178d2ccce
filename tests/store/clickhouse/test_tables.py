"""Deduplication, writers that overlap, retention, and the DDL."""

import random
from datetime import datetime, timedelta, timezone

import pytest

from crewtrace.ingest import otlp_json
from crewtrace.model.run import RunVerdict
from crewtrace.store import verdicts
from crewtrace.store.clickhouse import merge
from crewtrace.store.database import reading, writing
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import emptied
from tests.support.judging import calling
from tests.support.traces import RunBuilder, save


@pytest.fixture
def store(embedded_store):
    return emptied(embedded_store)


def spans_of(run):
    return list(otlp_json.decode(run.request()))


def contents(store):
    with reading(store) as db:
        return [
            db.dicts(f"SELECT * FROM {table} ORDER BY trace_id, {key}")
            for table, key in (("stored_runs", "run_id"), ("stored_spans", "span_id"))
        ]


def test_spans_that_come_late_twice_and_unfinished_leave_the_same_rows(store, tmp_path):
    runs = [calling("lookup", "quote", finish=False) for _ in range(4)]
    spans = [span for run in runs for span in spans_of(run)]
    spans += [span for run in runs for span in spans_of(run.finish())]
    random.Random(1).shuffle(spans)
    with writing(store) as db:
        for part in range(4):
            db.merge(spans[part::4])
    save(tmp_path / "store", *runs)
    assert contents(store) == contents(tmp_path / "store")


def test_two_writers_that_each_know_half_a_trace_leave_it_whole(store, tmp_path, monkeypatch):
    run = calling("lookup", "quote")
    spans, write = spans_of(run), merge._write

    def after_the_other(*arguments):
        monkeypatch.setattr(merge, "_write", write)
        with writing(store) as other:
            other.merge(spans[1::2])
        write(*arguments)

    monkeypatch.setattr(merge, "_write", after_the_other)
    with writing(store) as db:
        db.merge(spans[::2])
    save(tmp_path / "store", run)
    assert contents(store) == contents(tmp_path / "store")


def test_a_runs_verdicts_replace_its_earlier_ones(store):
    save(store, run := calling("lookup"))
    with reading(store) as db:
        states = verdicts.unchecked(db, 10)
    first, second = (RunVerdict(run.id, run.id, r, "error", "pass", None, None) for r in "ab")
    verdicts.save(store, states, [first, second])
    verdicts.save(store, states, [second])
    with reading(store) as db:
        assert (len(states), verdicts.unchecked(db, 10)) == (1, [])
        assert verdicts.stored(db, [run.id]) == {run.id: {second}}


def test_retention_is_a_ttl_that_goes_on_until_it_is_lifted(store):
    def aged(**age):
        run = RunBuilder(started=datetime.now(timezone.utc) - timedelta(**age))
        run.llm()
        return run.finish()

    def prune(*options):
        return crewtrace("prune", "--store", store, *options)

    def seen():
        """By queries, and on disk."""
        with reading(store) as db:
            on_disk = db.session.rows("SELECT DISTINCT run_id FROM crewtrace.stored_spans")
            return [{i for (i,) in rows} for rows in (db.rows("SELECT run_id FROM runs"), on_disk)]

    old, just_due, fresh = aged(days=40), aged(days=30, minutes=5), aged(days=1)
    save(store, old, just_due, fresh)
    assert "Would remove 2 traces with 2 runs" in prune("--older-than", "30d", "--dry-run").stdout
    assert len(seen()[0]) == 3
    assert "goes on removing" in prune("--older-than", "30d").stdout
    save(store, aged(days=50))
    assert seen() == [{fresh.id}, {fresh.id, just_due.id}]

    assert prune("--older-than", "never").code == 0
    save(store, old)
    assert seen() == [{fresh.id, old.id}] * 2
    assert "by age, not by size" in prune("--max-size", "1GB").stderr


def test_the_views_can_be_queried_without_crewtrace(store):
    save(store, calling(("lookup", {"id": 7.0})))
    with reading(store) as db:
        query = "SELECT tool, arguments, status FROM crewtrace.tool_calls JOIN crewtrace.runs"
        assert db.session.rows(f"{query} USING run_id") == [("lookup", '{"id": 7.0}', "ok")]

"""Stores of the workload. Large ones are a few thousand imported runs, copied under new ids."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from benchmarks.speed import workload
from benchmarks.speed.measuring import CREWTRACE, cost
from crewtrace.store.database import writing

DISTINCT_RUNS = 2000
_IDS = {"trace_id": 32, "run_id": 32, "span_id": 16, "parent_span_id": 16, "root_span_id": 16}


@cache
def lines(folder: Path, runs: int) -> tuple[Path, int]:
    """A file of OTLP/JSON Lines, and the tokens in it."""
    path = folder / f"{runs}.jsonl"
    return path, workload.write_lines(path, runs)


@cache
def store_of(folder: Path, runs: int) -> Path:
    store = folder / f"store-{runs}"
    cost([*CREWTRACE, "import", "--store", store, lines(folder, min(runs, DISTINCT_RUNS))[0]])
    with writing(store) as db:
        for table in ("stored_spans", "stored_runs", "stored_traces"):
            columns = [row[0] for row in db.rows(f"DESCRIBE {table}")]
            db.execute(f"CREATE OR REPLACE TEMP TABLE original AS FROM {table}")
            for copy in range(1, runs // DISTINCT_RUNS):
                changed = ", ".join(_in_copy(column, copy) for column in columns)
                db.execute(f"INSERT INTO {table} SELECT {changed} FROM original")
    return store


def _in_copy(column: str, copy: int) -> str:
    if column in _IDS:
        return f"left(md5({column} || '{copy}'), {_IDS[column]})"
    later = copy * DISTINCT_RUNS * workload.RUN_INTERVAL_NS
    return f"{column} + {later}" if column.endswith("_ns") else column

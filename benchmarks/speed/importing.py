"""`crewtrace import` as a whole process, beside parsing the same lines and doing nothing."""

from __future__ import annotations

import shutil
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.speed import workload
from benchmarks.speed.measuring import CREWTRACE, Cost, Figure, agree, cost, meanwhile
from crewtrace.store.database import reading

RUNS = 4000
_TOTALS = "SELECT (SELECT count(*) FROM spans), sum(input_tokens + output_tokens) FROM runs"
_PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def figures(folder: Path) -> Iterator[Figure]:
    path = folder / "imported.jsonl"
    written = workload.write_lines(path, workload.runs(RUNS))
    turns = [_side_by_side(path, written) for _ in range(3)]
    ours, floor_s = sorted(turns, key=lambda turn: turn[0].cpu_s / turn[1])[1]
    yield Figure(
        f"`import` of {written.spans:,} spans",
        f"{ours.cpu_s:.1f} s of CPU",
        f"`json.loads` {floor_s:.1f} s",
        ours.cpu_s / floor_s,
        at_most=12,
    )
    fewer = _imported(path, workload.write_lines(path, workload.runs(RUNS // 4)))
    yield Figure(
        "its peak memory",
        f"{ours.peak_mb:.0f} MB",
        f"a quarter of the runs {fewer.peak_mb:.0f} MB",
        ours.peak_mb / fewer.peak_mb,
        at_most=1.25,
    )


def _side_by_side(path: Path, written: workload.Written) -> tuple[Cost, float]:
    parse = [sys.executable, "-c", _PARSE, path]
    with ThreadPoolExecutor(1) as beside:
        ours = beside.submit(_imported, path, written)
        floors = meanwhile(ours, lambda: cost(parse).cpu_s)
        return ours.result(), statistics.fmean(floors)


def _imported(path: Path, written: workload.Written) -> Cost:
    store = path.with_suffix("")
    spent = cost([*CREWTRACE, "import", "--store", store, path])
    with reading(store) as db:
        [found] = db.rows(_TOTALS)
    agree("the spans and tokens imported", written=written, crewtrace=found)
    shutil.rmtree(store)
    return spent

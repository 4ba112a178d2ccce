"""`crewtrace import` as a whole process, beside parsing the same lines and doing nothing."""

from __future__ import annotations

import shutil
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.speed.measuring import CREWTRACE, Cost, Figure, agree, cost, meanwhile
from benchmarks.speed.stores import lines
from benchmarks.speed.workload import SPANS_PER_RUN
from crewtrace.store.database import reading

RUNS = 8000
_PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def figures(folder: Path) -> Iterator[Figure]:
    parse = [sys.executable, "-c", _PARSE, lines(folder, RUNS)[0]]
    turns = [_side_by_side(folder, parse) for _ in range(3)]
    ours, floor_s = sorted(turns, key=lambda turn: turn[0].cpu_s / turn[1])[1]
    yield Figure(
        f"`import` of {RUNS * SPANS_PER_RUN:,} spans",
        f"{ours.cpu_s:.1f} s of CPU",
        f"`json.loads` {floor_s:.1f} s",
        ours.cpu_s / floor_s,
        at_most=12,
    )
    fewer = _imported(folder, RUNS // 4)
    yield Figure(
        "its peak memory",
        f"{ours.peak_mb:.0f} MB",
        f"a quarter of the spans {fewer.peak_mb:.0f} MB",
        ours.peak_mb / fewer.peak_mb,
        at_most=1.25,
    )


def _side_by_side(folder: Path, parse: list) -> tuple[Cost, float]:
    with ThreadPoolExecutor(1) as beside:
        ours = beside.submit(_imported, folder, RUNS)
        floors = meanwhile(ours, lambda: cost(parse).cpu_s)
        return ours.result(), statistics.fmean(floors)


def _imported(folder: Path, runs: int) -> Cost:
    store, (path, tokens) = folder / "imported", lines(folder, runs)
    spent = cost([*CREWTRACE, "import", "--store", store, path])
    with reading(store) as db:
        [found] = db.rows("SELECT count(*), sum(input_tokens + output_tokens) FROM runs")
    agree("the runs and tokens imported", written=(runs, tokens), crewtrace=found)
    shutil.rmtree(store)
    return spent

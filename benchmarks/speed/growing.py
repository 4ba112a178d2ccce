"""What a store of ten times the size costs."""

from __future__ import annotations

import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.speed import workload
from benchmarks.speed.checking import TEN_RULES, check
from benchmarks.speed.measuring import CREWTRACE, Cost, Figure, cost, in_turn
from benchmarks.speed.stores import RUNS, store_of
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter

ABOUT_THE_SAME = 1.5


def ten_rules(folder: Path) -> Iterator[Figure]:
    yield _compared("10 rules", _stores(folder), lambda store: check(store, TEN_RULES), 10)


def last_ten(folder: Path) -> Iterator[Figure]:
    def do(store: Path) -> Cost:
        return check(store, TEN_RULES, "--last", "10")

    yield _compared("`check --last 10`", _stores(folder), do)


def show(folder: Path) -> Iterator[Figure]:
    command = [*CREWTRACE, "show", next(workload.runs(1, 7))[0].trace_id, "--store"]
    yield _compared("`show`", _stores(folder), lambda store: cost([*command, store]))


def fold(folder: Path) -> Iterator[Figure]:
    def do(store: Path) -> Cost:
        spool = SpoolWriter(locate(store))
        for spans in workload.runs(10, next(later_runs[store])):
            spool.append(workload.as_protobuf(spans))
        return cost([*CREWTRACE, "sql", "SELECT 1", "--store", store])

    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # copies, since folding adds runs
        copies = [shutil.copytree(store, Path(scratch, store.name)) for store in _stores(folder)]
        later_runs = {store: itertools.count(RUNS, 10) for store in copies}
        yield _compared("a fold of 10 runs", copies, do)


def _stores(folder: Path) -> list[Path]:
    return [store_of(folder, runs) for runs in (RUNS, RUNS // 10)]


def _compared(
    work: str, stores: list[Path], do: Callable[[Path], Cost], at_most: float = ABOUT_THE_SAME
) -> Figure:
    large, small = stores
    more, less = in_turn(5, lambda: do(large), lambda: do(small))
    work, other = f"{work}, {RUNS:,} runs stored", f"{RUNS // 10:,} runs {less}"
    return Figure(work, str(more), other, more.wall_s / less.wall_s, at_most)

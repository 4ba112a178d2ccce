"""What a store of ten times the size costs."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.speed import workload
from benchmarks.speed.checking import RUNS, TEN_RULES, check
from benchmarks.speed.measuring import CREWTRACE, Cost, Figure, cost, in_turn
from benchmarks.speed.stores import store_of
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter

ABOUT_THE_SAME = 1.5
_later_runs = itertools.count(10 * RUNS, 10)


def figures(folder: Path) -> Iterator[Figure]:
    # Copies, since folding adds runs.
    large, small = (
        shutil.copytree(store_of(folder, runs), folder / f"growing-{runs}")
        for runs in (RUNS, RUNS // 10)
    )

    def compared(work: str, do: Callable[[Path], Cost], at_most: float) -> Figure:
        more, less = in_turn(5, lambda: do(large), lambda: do(small))
        ours, other = f"{more.wall_s:.2f} s", f"{RUNS // 10:,} runs {less.wall_s:.2f} s"
        return Figure(
            f"{work}, {RUNS:,} runs stored", ours, other, more.wall_s / less.wall_s, at_most
        )

    yield compared("10 rules", lambda store: check(store, TEN_RULES), 10)
    yield compared("`check --last 10`", _last_ten, ABOUT_THE_SAME)
    yield compared("`show`", _show, ABOUT_THE_SAME)
    yield compared("a fold of 10 runs", _fold, ABOUT_THE_SAME)


def _last_ten(store: Path) -> Cost:
    return check(store, TEN_RULES, "--last", "10")


def _show(store: Path) -> Cost:
    return cost([*CREWTRACE, "show", next(workload.runs(1, 7))[0].trace_id, "--store", store])


def _fold(store: Path) -> Cost:
    spool = SpoolWriter(locate(store))
    for spans in workload.runs(10, next(_later_runs)):
        spool.append(workload.as_protobuf(spans))
    return cost([*CREWTRACE, "sql", "SELECT 1", "--store", store])

"""Files and stores of the workload. Each is made once in a folder, and found there afterwards."""

from __future__ import annotations

import shutil
from pathlib import Path

from benchmarks.speed import workload
from benchmarks.speed.measuring import CREWTRACE, cost

RUNS = 100_000


def lines_of(folder: Path, runs: int) -> Path:
    """No rule reads the messages, which would be 14 GB for the largest file, so it has none."""
    path = folder / f"{runs}.jsonl"
    if not path.exists():
        draft = path.with_suffix(".draft")
        workload.write_lines(draft, workload.runs(runs, with_messages=False))
        draft.rename(path)
    return path


def store_of(folder: Path, runs: int) -> Path:
    """Every run is its own: copies of a few would reward whatever remembers earlier answers."""
    store = folder / f"store-{runs}"
    if not store.exists():
        draft = folder / f"draft-{runs}"
        shutil.rmtree(draft, ignore_errors=True)
        cost([*CREWTRACE, "import", "--store", draft, lines_of(folder, runs)])
        draft.rename(store)
    return store

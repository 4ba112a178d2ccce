"""Load in the parent what every worker would, so that a fork is ready at once."""

from __future__ import annotations

import gc
import importlib
import random
from pathlib import Path

from benchmarks.faults import writers
from benchmarks.faults.ledger import Ledger, audit
from crewtrace.tracing import labels

_LOADED_ON_USE = (
    "crewtrace.store.duckdb.backend",
    "crewtrace.store.duckdb.erase",
    "crewtrace.integrations.feedback",
    "uvicorn.lifespan.off",
    "uvicorn.loops.auto",
    "uvicorn.protocols.http.auto",
)


def warm(folder: Path) -> None:
    """No crew runs here: CrewAI's threads would not survive a fork."""
    for name in _LOADED_ON_USE:
        importlib.import_module(name)
    labels.git_commit()
    writers.trace_into(folder / "store")
    ledger = Ledger(folder / "ledger")
    writers.record(ledger, random.Random(0))
    audit(folder / "store", ledger.promises())
    gc.freeze()  # or each child's collector would copy the parent's pages

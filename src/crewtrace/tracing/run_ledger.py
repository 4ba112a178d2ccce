"""Tells `crewtrace run` which runs its processes made, through a file of JSON lines."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

VARIABLE = "_CREWTRACE_LEDGER"
_VERSION = 1


@dataclass
class RunLedger:
    crewai_imported: bool = False
    runs: dict[str, list[str]] = field(default_factory=dict)  # store -> run ids


def is_kept() -> bool:
    """Tell whether `crewtrace run` is reading a ledger. A process may outlive the command."""
    path = os.environ.get(VARIABLE)
    return bool(path and Path(path).exists())


def note(**entry: str) -> None:
    if path := os.environ.get(VARIABLE):
        with suppress(OSError), Path(path).open("ab", 0) as file:
            file.write(json.dumps({"version": _VERSION, **entry}).encode() + b"\n")


def read(path: Path) -> RunLedger:
    ledger = RunLedger()
    for line in path.read_bytes().splitlines():
        ledger.crewai_imported = True
        with suppress(ValueError, KeyError):
            entry = json.loads(line)
            run_id = entry["run"]
            ledger.runs.setdefault(entry["store"], []).append(run_id)
    return ledger

"""Figures, and the processes that they are taken from."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).parent / "programs"
CREWTRACE = [sys.executable, "-m", "crewtrace"]
QUIET = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "true",
    "SSL_CERT_DIR": str(PROGRAMS),  # nothing uses TLS, and each client would load every certificate
}


@dataclass(frozen=True)
class Figure:
    work: str
    ours: str
    other: str
    ratio: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_met(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or float("inf"))

    def row(self) -> str:
        target = f"at least {self.at_least:g}" if self.at_least else f"at most {self.at_most:g}"
        cells = (self.work, self.ours, self.other, f"{self.ratio:.2f}", target)
        return f"| {' | '.join(cells)}{'' if self.is_met else ': MISSED'} |"


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} s of CPU)"


def environment() -> dict[str, str]:
    ours = ("CREWTRACE_", "OTEL_", "PYTHONDONTWRITEBYTECODE", "SSL_CERT_FILE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**kept, **QUIET}


def cost(command: Sequence[object], exits: Sequence[int] = (0,)) -> Cost:
    """One whole process, start-up included."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as costs:
        done = subprocess.run(
            [sys.executable, "-I", PROGRAMS / "measured.py", str(costs.fileno()), *words],
            capture_output=True,
            text=True,
            env=environment(),
            pass_fds=[costs.fileno()],
            check=False,
        )
        if done.returncode not in exits:
            raise SystemExit(f"{' '.join(words)} exited {done.returncode}:\n{done.stderr}")
        costs.seek(0)
        return Cost(*map(float, costs.read().split()), done.stdout)


def in_turn(rounds: int, *contenders: Callable[[], Cost]) -> list[Cost]:
    """Each one's median round. They take turns, so that a busy moment falls on all alike."""
    taken = [[contender() for contender in contenders] for _ in range(rounds)]
    return [
        Cost(
            statistics.median(each.wall_s for each in costs),
            statistics.median(each.cpu_s for each in costs),
            max(each.peak_mb for each in costs),
            costs[0].output,
        )
        for costs in zip(*taken, strict=True)
    ]


def meanwhile(slow: Future, quick: Callable[[], T]) -> list[T]:
    """The quick side starts over until the slow one is done, so that both meet the same machine."""
    taken = [quick()]
    while not slow.done():
        taken.append(quick())
    return taken


def agree(what: str, **answers: object) -> None:
    """A figure counts only if everyone did the same work."""
    first, *others = answers.values()
    if not first or any(answer != first for answer in others):
        raise SystemExit(f"the answers differ on {what}: {answers!s:.2000}")


def wait_for(condition: Callable[[], object], what: str, limit_s: float = 600) -> None:
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.25)

"""A wall clock that can be set back, for the harness's processes only."""

from __future__ import annotations

import time

from benchmarks.faults.processes import FORK


class Clock:
    """Making one replaces the clock of this process, and of those forked from it later."""

    def __init__(self) -> None:
        self._behind_ns = FORK.RawValue("q")
        real_ns = time.time_ns
        time.time_ns = lambda: real_ns() - self._behind_ns.value
        time.time = lambda: time.time_ns() / 1e9

    def step_back(self, seconds: float) -> None:
        self._behind_ns.value += int(seconds * 1e9)

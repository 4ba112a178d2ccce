"""The time within one run. Order and durations must hold when the system's clock is set back."""

from __future__ import annotations

import time


class Clock:
    """It follows the system's clock forwards, as after a sleep, but never backwards."""

    __slots__ = ("_offset_ns",)

    def __init__(self) -> None:
        self._offset_ns = time.time_ns() - time.perf_counter_ns()

    def now_ns(self) -> int:
        wall_ns, steady_ns = time.time_ns(), time.perf_counter_ns()
        if wall_ns - steady_ns > self._offset_ns:
            self._offset_ns = wall_ns - steady_ns
        return steady_ns + self._offset_ns

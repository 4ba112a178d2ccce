"""How a kill is aimed, and how it is known where it landed.

Workers mark the phase that they are in, in shared memory. The worker that the parent aims at says
when it enters the phase. What a dead worker's marks show is where the kill really landed.
"""

from __future__ import annotations

import os
import select
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Literal, NamedTuple

from benchmarks.faults.processes import FORK

ELSEWHERE = "elsewhere"
_MOMENTS = ("start", "within", "end")
_CALL = struct.Struct("ii")  # the aim's number, and the caller's slot


class Aim(NamedTuple):
    """At a phase's start or end the worker waits for the kill. Within one, it works on."""

    phase: str
    moment: Literal["start", "within", "end"]
    slots: range  # one of them is drawn
    is_outage: bool = False  # the database's server is killed, not the worker


def _always(*_: object, **__: object) -> bool:
    return True


class Board:
    def __init__(self, slots: int, phases: Sequence[str]) -> None:
        """An inner phase comes before the one around it."""
        self._phases, self._per_aim = phases, len(phases) * len(_MOMENTS)
        self._marks = FORK.RawArray("b", slots * len(self._phases))
        self._took_s = FORK.RawArray("d", [0.02] * len(self._phases))
        self._aim = FORK.RawValue("i", -1)  # one word, so that it is never read half changed
        self._target = FORK.RawValue("i")
        self._aims = 0
        self._calls, self._caller = os.pipe()

    def aim(self, aim: Aim, slot: int) -> None:
        self._aims += 1
        self._target.value = slot
        point = self._phases.index(aim.phase) * len(_MOMENTS) + _MOMENTS.index(aim.moment)
        self._aim.value = self._aims * self._per_aim + point

    def aimed_at(self, slot: int) -> str:
        """The phase that this slot's worker is wanted in."""
        aim = self._aim.value if slot == self._target.value else -1
        return self._phases[aim % self._per_aim // len(_MOMENTS)] if aim >= 0 else ELSEWHERE

    def caller(self, wait_s: float) -> int | None:
        """The slot of a worker that has reached the aim."""
        while select.select([self._calls], [], [], wait_s)[0]:
            aim, slot = _CALL.unpack(os.read(self._calls, _CALL.size))
            if aim == self._aim.value:
                return int(slot)
        return None

    def took_s(self, phase: str) -> float:
        return float(self._took_s[self._phases.index(phase)])

    def landed(self, slot: int) -> str:
        """Where the dead worker was. It also ends the aim, and clears the slot for the next."""
        self._aim.value = -1
        marks = slice(slot * len(self._phases), (slot + 1) * len(self._phases))
        inside = [
            phase for phase, mark in zip(self._phases, self._marks[marks], strict=True) if mark
        ]
        self._marks[marks] = [0] * len(self._phases)
        return inside[0] if inside else ELSEWHERE

    @contextmanager
    def inside(self, slot: int, phase: str) -> Iterator[None]:
        index = self._phases.index(phase)
        self._marks[slot * len(self._phases) + index] = 1
        try:
            self._reach(slot, index, "start")
            self._reach(slot, index, "within")
            began = time.monotonic()
            yield
            self._took_s[index] = time.monotonic() - began
            self._reach(slot, index, "end")
        finally:
            self._marks[slot * len(self._phases) + index] = 0

    def _reach(self, slot: int, index: int, moment: str) -> None:
        aim = self._aim.value
        is_here = aim >= 0 and aim % self._per_aim == index * len(_MOMENTS) + _MOMENTS.index(moment)
        # A migration is done once, by whoever comes first.
        if is_here and (slot == self._target.value or self._phases[index] == "migration"):
            os.write(self._caller, _CALL.pack(aim, slot))
            while moment != "within" and self._aim.value == aim:
                time.sleep(0.002)

    def around(
        self, slot: int, owner: Any, name: str, phase: str, when: Callable[..., object] = _always
    ) -> None:
        """Mark this process's calls of a function as a phase."""
        real = getattr(owner, name)

        def marked(*args: Any, **options: Any) -> Any:
            if not when(*args, **options):
                return real(*args, **options)
            with self.inside(slot, phase):
                return real(*args, **options)

        setattr(owner, name, marked)

    def on_exit(self, slot: int, owner: Any, name: str, phase: str) -> None:
        """Mark the end of a block that writes."""
        real: Callable[..., AbstractContextManager[Any]] = getattr(owner, name)

        @contextmanager
        def marked(*args: Any, **options: Any) -> Iterator[Any]:
            with ExitStack() as mark, real(*args, **options) as value:
                yield value
                if options.get("write", True):
                    mark.enter_context(self.inside(slot, phase))

        setattr(owner, name, marked)

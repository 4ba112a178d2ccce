"""How a kill is aimed, and how it is known where it landed.

Workers mark the phase that they are in, in shared memory. The worker that the parent aims at says
when it enters the phase. What a dead worker's marks show is where the kill really landed.
"""

from __future__ import annotations

import os
import select
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Literal, NamedTuple

from benchmarks.faults.processes import FORK
from crewtrace.store import spool
from crewtrace.store.duckdb import backend, prune, schema
from crewtrace.store.duckdb.store import DuckDBStore

# An inner phase comes before the one around it.
PHASES = ("append", "commit", "fold", "checkpoint", "migration", "prune: copy", "prune: swap")
ELSEWHERE = "elsewhere"
_MOMENTS = ("start", "within", "end")
_CALL = struct.Struct("ii")  # the aim's number, and the caller's slot
_PER_AIM = len(PHASES) * len(_MOMENTS)


class Aim(NamedTuple):
    """At a phase's start or end the worker waits for the kill. Within one, it works on."""

    phase: str
    moment: Literal["start", "within", "end"]
    slots: range  # one of them is drawn


class Board:
    def __init__(self, slots: int) -> None:
        self._marks = FORK.RawArray("b", slots * len(PHASES))
        self._took_s = FORK.RawArray("d", [0.02] * len(PHASES))
        self._aim = FORK.RawValue("i", -1)  # one word, so that it is never read half changed
        self._target = FORK.RawValue("i")
        self._aims = 0
        self._calls, self._caller = os.pipe()

    def aim(self, aim: Aim, slot: int) -> None:
        self._aims += 1
        self._target.value = slot
        point = PHASES.index(aim.phase) * len(_MOMENTS) + _MOMENTS.index(aim.moment)
        self._aim.value = self._aims * _PER_AIM + point

    def aimed_at(self, slot: int) -> str:
        """The phase that this slot's worker is wanted in."""
        aim = self._aim.value if slot == self._target.value else -1
        return PHASES[aim % _PER_AIM // len(_MOMENTS)] if aim >= 0 else ELSEWHERE

    def caller(self, wait_s: float) -> int | None:
        """The slot of a worker that has reached the aim."""
        while select.select([self._calls], [], [], wait_s)[0]:
            aim, slot = _CALL.unpack(os.read(self._calls, _CALL.size))
            if aim == self._aim.value:
                return int(slot)
        return None

    def took_s(self, phase: str) -> float:
        return float(self._took_s[PHASES.index(phase)])

    def landed(self, slot: int) -> str:
        """Where the dead worker was. It also ends the aim, and clears the slot for the next."""
        self._aim.value = -1
        marks = slice(slot * len(PHASES), (slot + 1) * len(PHASES))
        inside = [phase for phase, mark in zip(PHASES, self._marks[marks], strict=True) if mark]
        self._marks[marks] = [0] * len(PHASES)
        return inside[0] if inside else ELSEWHERE

    @contextmanager
    def inside(self, slot: int, phase: str) -> Iterator[None]:
        index = PHASES.index(phase)
        self._marks[slot * len(PHASES) + index] = 1
        try:
            self._reach(slot, index, "start")
            self._reach(slot, index, "within")
            began = time.monotonic()
            yield
            self._took_s[index] = time.monotonic() - began
            self._reach(slot, index, "end")
        finally:
            self._marks[slot * len(PHASES) + index] = 0

    def _reach(self, slot: int, index: int, moment: str) -> None:
        aim = self._aim.value
        is_here = aim >= 0 and aim % _PER_AIM == index * len(_MOMENTS) + _MOMENTS.index(moment)
        # A migration is done once, by whoever comes first.
        if is_here and (slot == self._target.value or PHASES[index] == "migration"):
            os.write(self._caller, _CALL.pack(aim, slot))
            while moment != "within" and self._aim.value == aim:
                time.sleep(0.002)

    def watch(self, slot: int) -> None:
        """Mark this process's phases from now on."""

        def around(
            owner: Any, name: str, phase: str, when: Callable[..., object] = _always
        ) -> None:
            real = getattr(owner, name)

            def marked(*args: Any, **options: Any) -> Any:
                if not when(*args, **options):
                    return real(*args, **options)
                with self.inside(slot, phase):
                    return real(*args, **options)

            setattr(owner, name, marked)

        def on_exit(owner: Any, name: str, phase: str) -> None:
            real: Callable[..., AbstractContextManager[Any]] = getattr(owner, name)

            @contextmanager
            def marked(*args: Any, **options: Any) -> Iterator[Any]:
                with ExitStack() as mark, real(*args, **options) as value:
                    yield value
                    if options.get("write", True):
                        mark.enter_context(self.inside(slot, phase))

            setattr(owner, name, marked)

        around(spool.SpoolWriter, "append", "append")
        around(backend, "fold", "fold", lambda _, location: spool.pending_files(location))
        around(schema, "migrate", "migration", lambda _, version: not schema.is_current(version))
        around(prune.Draft, "write", "prune: copy")
        around(prune.Draft, "put_in_place", "prune: swap")
        on_exit(DuckDBStore, "transaction", "commit")
        on_exit(backend, "connected", "checkpoint")


def _always(*_: object, **__: object) -> bool:
    return True

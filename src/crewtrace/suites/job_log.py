"""Carries a job's turn, warnings, changes and bills to the command, even if it is killed."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crewtrace.model.run import Spend


@dataclass(frozen=True)
class JobLog:
    path: Path  # JSON Lines

    def begin_turn(self, number: int | None) -> None:
        self._write("turn", number)

    def warn(self, message: str) -> None:
        self._write("warning", message)

    def pay(self, bill: Spend) -> None:
        """Note a call of the simulated user, which is in no trace."""
        self._write("bill", bill)

    def note_change(self, number: int) -> None:
        """Note that a change of the job's variant has found its part."""
        self._write("change", number)

    def changes(self) -> tuple[int, ...]:
        return tuple(sorted(set(self._read("change"))))

    def turn(self) -> int | None:
        """Give the turn that is under way, or in which the job broke off."""
        return next(reversed(self._read("turn")), None)

    def warnings(self) -> tuple[str, ...]:
        return tuple(self._read("warning"))

    def bills(self) -> tuple[Spend, ...]:
        return tuple(Spend(*each) for each in self._read("bill"))

    def _write(self, kind: str, value: object) -> None:
        with self.path.open("ab", 0) as file:
            file.write(json.dumps([kind, value]).encode() + b"\n")

    def _read(self, kind: str) -> list[Any]:
        entries = []
        with suppress(OSError, ValueError):  # the last line may be half written
            for line in self.path.read_bytes().splitlines():
                entries.append(json.loads(line))
        return [value for own, value in entries if own == kind]

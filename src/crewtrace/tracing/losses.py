"""Notes in the store the spans that could not be written or exported, for `crewtrace doctor`."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crewtrace.store.location import LOSSES_NAME

_VERSION = 1
_LARGEST_FILE = 1 << 20


@dataclass(frozen=True)
class Loss:
    time: float
    spans: int
    reason: str


def note(folder: Path, spans: int, reason: str) -> bool:
    """Append a loss to the file. Return False when even this cannot be written."""
    entry = {"version": _VERSION, "time": time.time(), "spans": spans, "reason": reason}
    with suppress(OSError), (folder / LOSSES_NAME).open("ab", 0) as file:
        if file.tell() < _LARGEST_FILE:
            file.write(b"\n" + json.dumps(entry).encode())  # the last line may have been torn
            return True
    return False


def read(folder: Path) -> list[Loss]:
    losses = []
    with suppress(OSError):
        for line in (folder / LOSSES_NAME).read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                losses.append(Loss(float(entry["time"]), int(entry["spans"]), str(entry["reason"])))
    return losses

"""What `instrument()` was asked for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from re import Pattern

from crewtrace.store.location import DEFAULT_FOLDER


@dataclass(frozen=True)
class TracingOptions:
    directory: Path  # where the program was when it asked: it may move before a crew runs
    store: str | None = None
    redact: tuple[Pattern[str], ...] = ()
    tracer_provider: object = None

    def store_path(self) -> str:
        named = self.store or os.environ.get("CREWTRACE_STORE", "").strip() or DEFAULT_FOLDER
        return named if "://" in named else str(self.directory / Path(named).expanduser())

"""Keeps a note of each paused Flow in the store's folder, for the process that resumes it.

A note is a file, so that resuming needs no database and leaves the Flow's own persistence alone.
Its name is the id of the run that paused and a digest of the Flow's id.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from crewtrace.store.location import Location
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.sql_text import literal


def save(location: Location, flow_id: str, run_id: str, note: bytes) -> None:
    """Keep a note in place of any that the Flow has. Raises OSError."""
    location.create()
    _folder(location).mkdir(mode=0o700, exist_ok=True)
    discard(location, flow_id)
    path = _folder(location) / f"{run_id}.{_digest(flow_id)}.json"
    path.touch(mode=0o600)
    path.write_bytes(note)


def load(location: Location, flow_id: str) -> bytes | None:
    for path in _notes(location, _digest(flow_id)):
        with suppress(OSError):
            return path.read_bytes()
    return None


def discard(location: Location, flow_id: str) -> None:
    for path in _notes(location, _digest(flow_id)):
        path.unlink(missing_ok=True)


def stored(db: SqlRunner, flow_id: str) -> dict[str, Any] | None:
    """Read what a note would say from the Flow's latest run, if that paused."""
    found = db.dicts(
        "SELECT paused, coalesce(first_run_id, run_id) AS first_run_id, case_id, user_id, "
        "session_id, metadata, inputs, inputs_cut FROM stored_runs "
        f"WHERE json_extract_string(state, '/id') = {literal(flow_id)} "
        "ORDER BY start_ns DESC LIMIT 1"
    )
    return found[0] if found and found[0]["paused"] else None


def run_ids(location: Location) -> set[str]:
    """Give the runs that have a note."""
    return {path.name.partition(".")[0] for path in _notes(location)}


def remove(location: Location, goes: Callable[[str, Path], bool]) -> None:
    """Remove notes, which hold inputs and labels. `goes` is given each one's run and path."""
    for path in _notes(location):
        with suppress(FileNotFoundError):  # its Flow was resumed meanwhile
            if goes(path.name.partition(".")[0], path):
                path.unlink()


def _folder(location: Location) -> Path:
    return location.spool / "pauses"  # unlike the folder above it, always the store's own


def _notes(location: Location, digest: str = "*") -> list[Path]:
    return list(_folder(location).glob(f"*.{digest}.json"))


def _digest(flow_id: str) -> str:
    return hashlib.sha256(flow_id.encode(errors="replace")).hexdigest()[:32]

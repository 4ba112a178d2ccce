"""Ties each cached answer of a judge to the runs that it is about, since its reason quotes them."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from crewtrace.store.location import Location

Entry = dict[str, Any]
MOST_RUNS = 20  # of those that gave the very same output; any other asks again once these are gone


def write(path: Path, entry: Entry) -> None:
    """Save an entry atomically. Raises OSError."""
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    draft.write_text(json.dumps(entry, indent=2, ensure_ascii=False) + "\n", "utf-8", newline="\n")
    draft.replace(path)


def add_runs(path: Path, run_ids: Collection[str]) -> None:
    """Note that more runs use an answer. A store that is read-only goes without."""
    with suppress(OSError):
        known = _runs(entry := _read(path))
        if entry and len(known) < MOST_RUNS and (new := sorted(set(run_ids).difference(known))):
            write(path, entry | {"runs": [*known, *new][:MOST_RUNS]})


def remove(
    location: Location,
    kept: Callable[[set[str]], set[str]],
    is_stale: Callable[[Path, Entry], bool],
    *,
    dry_run: bool = False,
) -> int:
    """Remove and count the answers whose runs are all gone. Raises OSError.

    `kept` picks the runs that stay. `is_stale` decides on an answer that names no run.
    """
    listed: dict[Path, list[str]] = {}
    going = []
    for path in location.judge_cache.glob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if runs := _runs(entry := _read(path)):
                listed[path] = runs
            elif is_stale(path, entry):
                going.append(path)
    staying = kept({run_id for runs in listed.values() for run_id in runs}) if listed else set()
    for path, runs in listed.items():
        if not (left := [run_id for run_id in runs if run_id in staying]):
            going.append(path)
        elif left != runs and not dry_run:
            with suppress(FileNotFoundError):
                write(path, _read(path) | {"runs": left})
    for path in () if dry_run else going:
        path.unlink(missing_ok=True)
    return len(going)


def _read(path: Path) -> Entry:
    with suppress(ValueError):
        if isinstance(entry := json.loads(path.read_text("utf-8-sig")), dict):
            return entry
    return {}


def _runs(entry: Entry) -> list[str]:
    runs = entry.get("runs")
    return list(map(str, runs)) if isinstance(runs, list) else []

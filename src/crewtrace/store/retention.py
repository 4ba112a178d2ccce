"""Defines the limits that a prune keeps and what it reports, for both engines."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from crewtrace.store.location import Location
from crewtrace.text import count, megabytes

NEVER = timedelta.max  # as an age, it lifts the retention of a ClickHouse store


@dataclass(frozen=True)
class Retention:
    older_than: timedelta | None = None
    max_bytes: int | None = None  # of the database file


@dataclass(frozen=True)
class Pruned:
    traces: int
    runs: int
    kept_runs: int
    judge_answers: int
    bytes_before: int = 0  # of the database file, where there is one
    bytes_after: int = 0
    goes_on: bool = False

    def describe(self, verb: str = "Removed") -> str:
        removed = f"{count(self.traces, 'trace')} with {count(self.runs, 'run')}"
        if self.judge_answers:
            removed += f", and {count(self.judge_answers, 'cached judge answer')}"
        text = f"{verb} {removed}, leaving {count(self.kept_runs, 'run')}."
        if self.bytes_after != self.bytes_before:
            text += f" Database: {megabytes(self.bytes_before)} to {megabytes(self.bytes_after)}."
        if self.goes_on:
            text += " ClickHouse goes on removing them at this age, until --older-than never."
        return text


def remove_judge_answers(location: Location, before_ns: int, dry_run: bool) -> int:
    """Remove old cached answers, which quote their runs. One still needed is asked for again."""
    removed = 0
    for path in (location.spool / "judge").glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime_ns < before_ns:
                if not dry_run:
                    path.unlink()
                removed += 1
    return removed

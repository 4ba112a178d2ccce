"""Defines what a prune or an erasure is asked for and what it reports, for both engines."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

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


@dataclass(frozen=True)
class Person:
    """Whom to erase, by ids as they are stored."""

    users: frozenset[str] = frozenset()
    sessions: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Erased:
    runs: int
    kept_runs: int
    scores: int
    judge_answers: int

    def describe(self, verb: str = "Erased") -> str:
        parts = count(self.runs, "run"), count(self.scores, "score")
        answers = count(self.judge_answers, "cached judge answer")
        return f"{verb} {', '.join(parts)} and {answers}, leaving {count(self.kept_runs, 'run')}."

"""Defines a score that a person or a model gave to a run, or to one of its tasks or agents."""

from __future__ import annotations

from typing import Literal, NamedTuple

Source = Literal["person", "model"]
WHOLE_RUN = "run"
LARGEST_VALUE = 1e15  # either side of zero, so that no sum of scores overflows
IDENTITY = ("run_id", "kind", "subject", "span_id", "name", "source", "scorer")


class Score(NamedTuple):
    """One score. A later one that differs only in value and reason replaces it."""

    run_id: str
    kind: str  # WHOLE_RUN, or the kind of span that was scored
    subject: str  # that span's name; empty for a whole run
    span_id: str  # empty unless it is about one execution of the subject
    name: str
    source: Source
    scorer: str  # empty for a person who gave no name
    value: float  # yes is 1 and no is 0
    reason: str | None

    @property
    def identity(self) -> tuple[object, ...]:
        return self[: len(IDENTITY)]

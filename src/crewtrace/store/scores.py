"""Scores that people and models gave to runs, or to their tasks and agents."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from crewtrace.store.database import writing
from crewtrace.store.protocol import Store
from crewtrace.store.sql_text import is_in

Source = Literal["person", "model"]
WHOLE_RUN = "run"
IDENTITY = ("run_id", "kind", "subject", "span_id", "name", "source", "scorer")


class Score(NamedTuple):
    """Two scores that differ only in value and reason are one: the later replaces the earlier."""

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


def changed(db: Store, scores: Iterable[Score]) -> list[Score]:
    """Those that the store does not hold as they are."""
    latest = {score.identity: score for score in scores}.values()
    if not latest:
        return []
    of_runs = is_in("run_id", {score.run_id for score in latest})
    stored = set(db.rows(f"SELECT {', '.join(Score._fields)} FROM stored_scores WHERE {of_runs}"))
    return [score for score in latest if score not in stored]


def save(store: str | Path | None, scores: Collection[Score]) -> int:
    """All of them or none. Gives the number that were new or changed."""
    with writing(store) as db:
        if not (fresh := changed(db, scores)):
            return 0
        now = time.time_ns()
        with db.transaction():
            db.put("stored_scores", [s._asdict() | {"scored_ns": now} for s in fresh], key=IDENTITY)
        return len(fresh)

"""Reads and saves the scores that people and models gave."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from crewtrace.model.score import IDENTITY, Score
from crewtrace.store.database import writing
from crewtrace.store.protocol import Store
from crewtrace.store.sql_text import is_in


def changed(db: Store, scores: Iterable[Score]) -> list[Score]:
    """List the scores that the store does not hold as they are."""
    latest = {score.identity: score for score in scores}.values()
    if not latest:
        return []
    of_runs = is_in("run_id", {score.run_id for score in latest})
    stored = set(db.rows(f"SELECT {', '.join(Score._fields)} FROM stored_scores WHERE {of_runs}"))
    return [score for score in latest if score not in stored]


def subjects(db: Store) -> dict[tuple[str, str], list[str]]:
    """Name the tasks and agents that can be scored, by run id and kind."""
    found = defaultdict(list)
    for run_id, kind, subject in db.rows(
        "SELECT DISTINCT run_id, kind, subject FROM stored_spans WHERE subject != ''"
        " AND kind IN ('task', 'agent') AND status != 'skipped' ORDER BY 3"
    ):
        found[run_id, kind].append(subject)
    return found


def save(store: str | Path | None, scores: Collection[Score]) -> int:
    """Save all the scores or none, and count those that were new or changed."""
    from crewtrace.store import erased  # slow to import

    with writing(store) as db:
        gone = erased.among(db, {score.run_id for score in scores})  # while a judge was asked
        if not (fresh := changed(db, (score for score in scores if score.run_id not in gone))):
            return 0
        of_runs = is_in("run_id", {score.run_id for score in fresh})
        [(latest,)] = db.rows(f"SELECT max(scored_ns) FROM stored_scores WHERE {of_runs}")
        now = max(time.time_ns(), (latest or 0) + 1)  # another machine's clock may be ahead
        rows = [score._asdict() | {"scored_ns": now + n} for n, score in enumerate(fresh)]
        with db.transaction():
            db.put("stored_scores", rows, key=IDENTITY)
            # The live check watches only people's scores, or its own judges would set it off.
            if by_models := {score.run_id for score in fresh if score.source == "model"}:
                db.put("stored_checks", [], within=is_in("run_id", by_models))
        return len(fresh)

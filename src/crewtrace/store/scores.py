"""Reads and saves the scores that people and models gave."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from crewtrace.model.score import IDENTITY, Score
from crewtrace.store.database import writing
from crewtrace.store.protocol import Store, select
from crewtrace.store.sql_text import is_among, is_in


class Feedback(NamedTuple):
    name: str
    scores: int
    mean: float


def feedback(db: Store, since_ns: int, most: int = 100) -> list[Feedback]:
    """Sum up the scores that people have given since then, for the names most used."""
    given = f"stored_scores WHERE source = 'person' AND scored_ns >= {since_ns:d}"
    query = f"SELECT name, count(*), avg(value) FROM {given} GROUP BY 1 ORDER BY 2 DESC, 1"
    return [Feedback(*row) for row in db.rows(f"{query} LIMIT {most:d}")]


def changed(db: Store, scores: Iterable[Score]) -> list[Score]:
    """List the scores that the store does not hold as they are."""
    latest = {score.identity: score for score in scores}.values()
    if not latest:
        return []
    of_runs = is_in("run_id", {score.run_id for score in latest})
    stored = set(db.rows(f"SELECT {', '.join(Score._fields)} FROM stored_scores WHERE {of_runs}"))
    return [score for score in latest if score not in stored]


def of_runs(db: Store, run_ids: Iterable[str]) -> dict[str, list[Score]]:
    found = defaultdict(list)
    rows = f"stored_scores WHERE {is_among(run_ids)} ORDER BY name, source DESC, scored_ns"
    for score in select(db, Score, rows):
        found[score.run_id].append(score)
    return dict(found)


def names_by_people(db: Store) -> list[str]:
    """Name the scores that people gave, the most given first."""
    query = "SELECT name FROM stored_scores WHERE source = 'person' GROUP BY 1"
    return [name for (name,) in db.rows(f"{query} ORDER BY count(*) DESC, 1 LIMIT 50")]


def judges_beside_people(db: Store) -> dict[tuple[str, str], list[tuple[float, float]]]:
    """Pair each judge's scores with people's mean for the same output, by name and judge."""
    output = "run_id, kind, subject, name"
    given = f"avg(value) AS {{0}}_mean FROM stored_scores WHERE source = '{{0}}' GROUP BY {output}"
    found: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for name, judge, model, people in db.rows(
        f"""SELECT name, scorer, model_mean, person_mean
        FROM (SELECT {output}, scorer, {given.format("model")}, scorer) judged
        LEFT JOIN (SELECT {output}, {given.format("person")}) scored USING ({output})
        ORDER BY 1, 2"""
    ):
        found.setdefault((name, judge), []).extend([] if people is None else [(model, people)])
    return found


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

"""What stored runs say about a crew."""

from __future__ import annotations

from dataclasses import dataclass

from crewtrace.rules.plan import Plan
from crewtrace.rules.scope import SUCCEEDED
from crewtrace.rules.vocabulary import Vocabulary
from crewtrace.store.database import NoStore, reading
from crewtrace.store.selection import Selection

NEWEST_RUNS = 200


@dataclass(frozen=True)
class Observed:
    runs: int
    tools: set[str]
    always_called: list[tuple[str | None, str]]  # (crew, tool); None if there is only one crew
    most_tokens: int | None


def observe(store: str | None) -> Observed | None:
    """None unless a stored run completed."""
    try:
        with reading(store) as db:
            return _of(Plan(db, Selection(last=NEWEST_RUNS)))
    except NoStore:
        return None


def _of(plan: Plan) -> Observed | None:
    completed = f"(SELECT * FROM {plan.runs} WHERE status = 'ok')"
    [(runs, crews, most_tokens)] = plan.db.rows(
        "SELECT count(*), count(DISTINCT coalesce(name, '')), CASE WHEN bool_and(usage_complete) "
        f"THEN max(input_tokens + output_tokens) END FROM {completed}"
    )
    if not runs:
        return None
    # A tool that the model made up never succeeds, and must not end up allowed.
    successes = plan.spans(f"kind = 'tool' AND subject IS NOT NULL AND {SUCCEEDED}")
    used = {name for (name,) in plan.db.rows(f"SELECT DISTINCT subject FROM {successes}")}
    always = plan.db.rows(
        f"SELECT r.name, s.subject FROM {successes} s JOIN {completed} r USING (run_id) "
        "GROUP BY 1, 2 HAVING count(DISTINCT run_id) = "
        f"(SELECT count(*) FROM {completed} o WHERE o.name IS NOT DISTINCT FROM r.name) "
        "ORDER BY 1, 2"
    )
    always_called = [(crew if crews > 1 else None, t) for crew, t in always if crew or crews == 1]
    return Observed(runs, used | Vocabulary(plan).declared("tool"), always_called, most_tokens)

"""Decides which score counts. People overrule models, and several of either are averaged."""

from __future__ import annotations

from collections.abc import Iterable

from crewtrace.model.score import IDENTITY, Score
from crewtrace.rules import judge_agreement
from crewtrace.rules.judge_inputs import scored_parts
from crewtrace.rules.plan import Plan
from crewtrace.rules.quantity import Band, Bounds
from crewtrace.rules.scope import Scope
from crewtrace.store.sql_text import literal

_TYPES = dict.fromkeys(Score._fields, "VARCHAR") | {"value": "DOUBLE"}
_COLUMNS = ", ".join(Score._fields)


def known(plan: Plan) -> str:
    """Give a subquery for the selected runs' scores, with those that this check has yet to save."""
    table = plan.table_of(plan.judge.unsaved_scores(), **_TYPES)
    return plan.regrouped(
        f"(SELECT {_COLUMNS} FROM stored_scores ANTI JOIN {table} "
        f"USING ({', '.join(IDENTITY)}) UNION ALL FROM {table})"
    )


def names_in_use(plan: Plan) -> set[str]:
    """Name every score in the store, since the selected runs may be too few to have any."""
    stored = {name for (name,) in plan.db.rows("SELECT DISTINCT name FROM stored_scores")}
    return stored | {score.name for score in plan.judge.unsaved_scores()}


def people_and(plan: Plan, judged: Iterable[Score]) -> str:
    """Give a subquery for people's stored scores, and the model's scores in `judged`."""
    people = plan.regrouped("(SELECT * FROM stored_scores WHERE source = 'person')")
    return f"(SELECT {_COLUMNS} FROM {people} UNION ALL FROM {plan.table_of(judged, **_TYPES)})"


def effective_scores(scope: Scope, scores: str, name: str) -> str:
    """Make a table of the score that counts for each part of the scope, or NULL if it has none."""
    parts = (
        "(SELECT run_id, kind, subject, arg_max(span_id, start_ns) AS span_id, "
        f"max(start_ns) AS start_ns FROM {scored_parts(scope)} GROUP BY ALL)"
    )

    def of(source: str) -> str:
        mine = f"FILTER (source = '{source}')"
        account = "list_value(scorer, reason) ORDER BY value, scorer"
        return f"round(avg(value) {mine}, 9) AS {source}, list({account}) {mine} AS {source}_said"

    given = (
        f"(SELECT run_id, kind, subject, {of('person')}, {of('model')} FROM {scores} "
        f"WHERE name = {literal(name)} GROUP BY ALL)"
    )
    return scope.plan.table(
        "SELECT *, coalesce(person, model) AS value, coalesce(person_said, model_said) AS said "
        f"FROM {parts} LEFT JOIN {given} USING (run_id, kind, subject)"
    )


def note_agreement(scope: Scope, table: str, name: str, limits: Bounds | Band | None) -> None:
    both = "model IS NOT NULL AND person IS NOT NULL"
    pairs = scope.plan.db.rows(f"SELECT model, person FROM {table} WHERE {both}")
    if note := judge_agreement.described(name, pairs, limits):
        scope.name_check.notes[note] = note

"""Says how much of each run was answered from a recording by `crewtrace test --reuse`."""

from __future__ import annotations

from typing import NamedTuple

from crewtrace import conventions as names
from crewtrace.evaluation.turns import Turns
from crewtrace.rules.plan import Plan


class Reuse(NamedTuple):
    calls: int  # the run's model calls, reused or not
    reused_calls: int
    recorded_tokens: int | None  # input and output of the whole recorded run, if known


def of(plan: Plan) -> dict[str, Reuse]:
    """Describe each run that reused an answer, by its id."""
    # `executions` is a column of its own, so the attributes of other calls are never read.
    reused = plan.spans("kind = 'llm' AND executions = 0")
    tokens = f"json_extract_string(attributes, '$.\"{names.RECORDED_TOKENS}\"')"
    rows = plan.db.rows(
        f"""SELECT r.run_id, r.llm_calls, reused, recorded FROM {plan.runs} r JOIN (
            SELECT run_id, count(*) AS reused, max(TRY_CAST({tokens} AS BIGINT)) AS recorded
            FROM {reused} GROUP BY run_id
        ) s ON s.run_id = r.run_id"""
    )
    found = {run_id: Reuse(*figures) for run_id, *figures in rows}
    return _with_later_parts(plan, found) | found if found else {}


def _with_later_parts(plan: Plan, found: dict[str, Reuse]) -> dict[str, Reuse]:
    """Describe the other runs of the same repeats, since a repeat's last run may reuse nothing."""
    rows = plan.db.rows(f"SELECT run_id, first_run_id, llm_calls FROM {plan.runs}")
    repeat_of = {run_id: first or run_id for run_id, first, _ in rows}
    repeat_of |= {run_id: turn.session for run_id, turn in Turns(plan).by_run.items()}
    tokens = {repeat_of[run_id]: each.recorded_tokens for run_id, each in found.items()}
    return {
        run_id: Reuse(calls, 0, tokens[repeat_of[run_id]])
        for run_id, _, calls in rows
        if repeat_of[run_id] in tokens
    }

"""Says what a check should mention about its runs, though no rule asked."""

from __future__ import annotations

from collections.abc import Iterator

from crewtrace.rules.assertions.health import ENDED_EARLY
from crewtrace.rules.plan import Plan
from crewtrace.text import count, short_id

_UNFIT_FOR_A_BASELINE = {
    "status = 'incomplete'": "incomplete (killed, still going, or missing spans), "
    "so their figures are unknown",
    "status = 'error'": "ended in an error, so they may have spent less than a good run",
    "status != 'incomplete' AND NOT usage_complete": "missing token usage, "
    "so tokens and cost cannot be compared with them",
}


def of_cut_answers(plan: Plan) -> Iterator[str]:
    for reason, happened in ENDED_EARLY.items():
        calls = plan.spans(f"finish_reason = '{reason}'")
        [(runs, example)] = plan.db.rows(f"SELECT count(DISTINCT run_id), min(run_id) FROM {calls}")
        if runs:
            yield (
                f"in {count(runs, 'run')}, such as {short_id(example)}, an answer {happened}. "
                "The key `incomplete_answers: 0` forbids that"
            )


def of_runs_unfit_for_a_baseline(plan: Plan) -> Iterator[str]:
    for condition, problem in _UNFIT_FOR_A_BASELINE.items():
        [(runs,)] = plan.db.rows(f"SELECT count(*) FROM {plan.runs} WHERE {condition}")
        if runs:
            yield f"{runs:,} of {count(plan.run_count, 'run')} {problem}"

"""Reads the turns of runs' sessions, for a judge."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from crewtrace.rules.plan import Plan, Row
from crewtrace.store.sql_text import is_in


def turns_by_session(plan: Plan, runs: Iterable[Row]) -> dict[str, list[Row]]:
    """Read the turns of these runs' sessions, oldest first. Any other session has none."""
    sessions: dict[str, list[Row]] = defaultdict(list)
    if named := {run["session_id"] for run in runs} - {None}:
        for turn in plan.db.dicts(
            "SELECT session_id, first_ns, inputs, inputs_cut, output, output_cut, status "
            f"FROM stored_runs WHERE {is_in('session_id', named)} AND NOT paused "
            f"AND NOT ({plan.run_set.excluded}) ORDER BY first_ns, run_id"
        ):
            sessions[turn["session_id"]].append(turn)
    return sessions

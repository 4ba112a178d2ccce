"""Builds checks whose results are worked out in Python, such as by a user's function."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from typing import NamedTuple

from crewtrace.rules import user_code
from crewtrace.rules.assertions.base import Check, Finding
from crewtrace.rules.plan import Runs
from crewtrace.rules.scope import Scope
from crewtrace.rules.traced_run import NotRecorded, Run, traced_runs
from crewtrace.text import one_line


class Answer(NamedTuple):
    run_id: str
    span_id: str | None
    holds: bool | None
    message: str = ""  # why it does not hold, or cannot be decided


def answered(scope: Scope, answers: Iterable[Answer]) -> Check:
    """Build a check that holds for a run when all of that run's answers do."""
    plan = scope.plan
    doubts_and_failures = (answer for answer in answers if not answer.holds)
    table = plan.table_of(
        doubts_and_failures, run_id="VARCHAR", span_id="VARCHAR", holds="BOOLEAN", message="VARCHAR"
    )

    def explain(runs: Runs) -> Iterator[Finding]:
        query = (
            f"SELECT run_id, span_id, message FROM {table} WHERE NOT holds AND {runs.membership}"
        )
        return map(Finding._make, plan.db.rows(query))

    failures = plan.count(table, "NOT holds")
    return Check(
        f"CASE WHEN {failures} > 0 THEN FALSE WHEN {plan.count(table)} = 0 THEN TRUE END",
        plan.tally(table, "min(CASE WHEN holds IS NULL THEN message END)", "NULL"),
        explain,
    )


def by_function(scope: Scope, name: str, function: Callable[[Run], object]) -> Check:
    scope.need_every_kind()
    with redirect_stdout(sys.stderr):
        answers = [Answer(run.id, None, *_ask(name, function, run)) for run in traced_runs(scope)]
    return answered(scope, answers)


def _ask(name: str, function: Callable[[Run], object], run: Run) -> tuple[bool | None, str]:
    try:
        reply = function(run)
    except NotRecorded as missing:
        return None, str(missing)
    except AssertionError as error:
        line = traceback.extract_tb(error.__traceback__)[-1].line
        return False, one_line(str(error) or f"{name}: {line}", 300)
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{frame.filename}:{frame.lineno}"
        return None, f"{name} raised {user_code.described(error)}, at {where}. Mend the function"
    if isinstance(reply, bool):
        return reply, f"{name} returned False"
    if isinstance(reply, str) and reply.strip():
        return False, one_line(reply, 300)
    kind = "nothing" if reply is None else f"a {type(reply).__name__}"
    return None, f"{name} returned {kind}. Return True, False, or text that says what is wrong"

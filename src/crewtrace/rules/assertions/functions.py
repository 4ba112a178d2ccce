"""Users' functions as checks."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout

from crewtrace.rules import user_code
from crewtrace.rules.assertions.base import Check
from crewtrace.rules.assertions.python_checks import Answer, answered
from crewtrace.rules.scope import Scope
from crewtrace.rules.traced_run import MissingData, Run, traced_runs
from crewtrace.text import one_line


def by_function(scope: Scope, name: str, function: Callable[[Run], object]) -> Check:
    scope.need_every_kind()
    with redirect_stdout(sys.stderr):
        answers = [Answer(run.id, None, *_ask(name, function, run)) for run in traced_runs(scope)]
    return answered(scope, answers)


def _ask(name: str, function: Callable[[Run], object], run: Run) -> tuple[bool | None, str]:
    try:
        reply = function(run)
    except MissingData as missing:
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

"""Carries out what a person asks of the app: a score, or judging runs again."""

from __future__ import annotations

from collections.abc import Mapping

from starlette.exceptions import HTTPException

from crewtrace.errors import CrewtraceError
from crewtrace.judges import human_scores
from crewtrace.server.pages.visit import Visit, named_run
from crewtrace.store import runs, verdicts
from crewtrace.store.database import reading
from crewtrace.store.locks import StoreBusy
from crewtrace.tracing.scores import LONGEST_NAME


def score(visit: Visit, fields: Mapping[str, str]) -> None:
    name, scorer = fields.get("name", ""), fields.get("scorer", "")
    if max(len(name), len(scorer)) > LONGEST_NAME:
        raise HTTPException(400, f"a name has at most {LONGEST_NAME} characters")
    with reading(visit.store) as db:
        run = named_run(db, visit.run_id)
    given = {key: fields.get(key, "") for key in ("name", "value", "reason")}
    try:
        human_scores.record(visit.store, given | {"run": run.run_id, "by": scorer})
    except StoreBusy:
        raise
    except CrewtraceError as error:
        raise HTTPException(400, str(error)) from None


def judge_again(visit: Visit, _fields: Mapping[str, str]) -> None:
    if not visit.activity.rules_in_force:
        raise HTTPException(409, "no rules are in force. Start the server with --rules")
    with reading(visit.store) as db:
        run_ids = runs.ids(db, visit.selection(db))
    verdicts.ask_again(visit.store, run_ids)

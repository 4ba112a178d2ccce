"""Defines the public `check` function."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from crewtrace.compare.check import CheckRequest, check_store
from crewtrace.integrations.judge_client import connect
from crewtrace.model.results import Report
from crewtrace.rules import loader
from crewtrace.store.selection import Selection


def check(
    rules: str | Path | Iterable[str | Path] = loader.DEFAULT_FOLDER,
    *,
    store: str | Path | None = None,
    experiment: str | None = None,
    case: str | None = None,
    crew: str | None = None,
    run: str | None = None,
    since: datetime | None = None,
    last: int | None = None,
    all: bool = False,
    baseline: str | Path | None = None,
    strict: bool = False,
    until: datetime | None = None,
    unpaired: bool = False,
) -> Report:
    """Judge stored runs, as `crewtrace check` does. Bad input raises CrewtraceError."""
    if case:
        from crewtrace.redaction import redact_case  # slow to import

        case = redact_case(case)  # as it was stored
    experiments, cases, crews, runs = ((v,) if v else () for v in (experiment, case, crew, run))
    loaded = loader.load([rules] if isinstance(rules, str | Path) else rules)
    request = CheckRequest(
        loaded, all, None if baseline is None else str(baseline), strict, unpaired=unpaired
    )
    selection = Selection(experiments, cases, crews, runs, since, last, until)
    return check_store(request, store, selection, connect)[0]

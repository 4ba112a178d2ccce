"""Defines the public `check` function."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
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
    user: str | None = None,
    session: str | None = None,
    metadata: Mapping[str, object] | None = None,
) -> Report:
    """Judge stored runs, as `crewtrace check` does. Bad input raises CrewtraceError."""
    experiments, crews, runs = ((v,) if v else () for v in (experiment, crew, run))
    cases, users, sessions = _as_stored(case, user, session)
    pairs = tuple(
        (key, value if isinstance(value, str) else json.dumps(value))
        for key, value in (metadata or {}).items()
    )
    loaded = loader.load([rules] if isinstance(rules, str | Path) else rules)
    request = CheckRequest(
        loaded, all, None if baseline is None else str(baseline), strict, unpaired=unpaired
    )
    selection = Selection(
        experiments, cases, crews, runs, since, last, until, users, sessions, pairs
    )
    return check_store(request, store, selection, connect)[0]


def _as_stored(case: str | None, user: str | None, session: str | None) -> list[tuple[str, ...]]:
    if not (case or user or session):
        return [(), (), ()]
    from crewtrace.redaction import redact_case, redact_id  # slow to import

    labels = ((redact_case, case), (redact_id, user), (redact_id, session))
    return [(redact(str(label)),) if label else () for redact, label in labels]

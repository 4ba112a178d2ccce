"""Defines what a screen is given, and what it gives back."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request

from crewtrace.errors import CrewtraceError
from crewtrace.model.failures import Failures
from crewtrace.model.run import RunDetails
from crewtrace.report.failures import title
from crewtrace.server.activity import Activity
from crewtrace.server.pages import filters
from crewtrace.store import failures, runs
from crewtrace.store.model_history import ModelHistory
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.text import one_line
from crewtrace.triage import groups

Value = str | float | None  # of a parameter; None leaves it out


class View(NamedTuple):
    """A template and its values. It is rendered once the store is closed, so that folds go on."""

    template: str
    values: Mapping[str, object]


class Visit:
    """One request. Its links are relative, so that they work under a proxy's prefix."""

    def __init__(self, request: Request, route: str) -> None:
        state = request.app.state
        self.store: str | None = state.store
        self.activity: Activity = state.activity
        self.models: ModelHistory = state.models
        self.is_receiving: bool = state.is_receiving
        self.may_write: bool = request.scope.get("may_write", False)
        self.has_token = bool(request.scope.get("has_token"))
        self.address = str(request.base_url).rstrip("/")
        self.run_id: str = request.path_params.get("id", "")
        self.root = "../" * (route.count("/") - 1) or "./"
        self.path = route.removeprefix("/").replace("{id}", quote(self.run_id, safe=""))
        self.pairs = [pair for pair in request.query_params.multi_items() if pair[1].strip()]
        self.given = dict(self.pairs)
        self.group_title: str | None = None  # known once the runs are selected
        self.filters = {name: self.given[name] for name in filters.FILTERS if name in self.given}

    def to(self, path: str, **parameters: Value) -> str:
        return self._url(path, [], parameters)

    def filtered(self, path: str, **changes: Value) -> str:
        """Link to a screen, with all of this one's filters."""
        return self._url(path, list(self.filters.items()), changes)

    def scoped(self, path: str) -> str:
        return self._url(path, [p for p in self.filters.items() if p[0] in filters.SCOPE], {})

    def here(self, **changes: Value) -> str:
        """Link to this screen with some parameters changed, and at its first page unless told."""
        return self._url(self.path, self.pairs, {"page": None, "before": None, **changes})

    def run(self, run_id: str, span: str | None = None, **parameters: Value) -> str:
        return self.to(f"runs/{quote(run_id, safe='')}", span=span, **parameters)

    def number(self, name: str, least: int = 1) -> int:
        typed = self.given.get(name, str(least))
        if not re.fullmatch("[0-9]{1,9}", typed) or int(typed) < least:
            raise HTTPException(
                400, f"The {name} '{one_line(typed)}' is not a number from {least}."
            )
        return int(typed)

    def selection(self, db: Store) -> Selection:
        """Give the filtered runs, with any search or grouping done, so that it is done once."""
        chosen = runs.pinned(db, filters.selection(self.filters))
        if key := self.filters.get("group"):
            group = failures_of(db, chosen).group(key.strip())
            self.group_title = title(group) if group else None
            return chosen.among(group.run_ids if group else ())
        return chosen

    def _url(self, path: str, pairs: list[tuple[str, str]], changes: Mapping[str, Value]) -> str:
        kept = [(name, value) for name, value in pairs if name not in changes]
        kept += [(name, str(value)) for name, value in changes.items() if value is not None]
        return self.root + path + (f"?{urlencode(kept, safe=':')}" if kept else "")


def failures_of(db: Store, selection: Selection) -> Failures:
    selection = selection.as_written()
    return groups.find(db, selection, failures.broken_rules(db, selection))


def named_run(db: Store, typed: str) -> RunDetails:
    """Find the run whose id begins so. Raises HTTPException."""
    digits = typed.strip().lower()
    for run in runs.details(db, Selection().among([digits])) if digits.isalnum() else ():
        return run  # a whole id, as every link has, is found without a search
    try:
        return runs.one(db, Selection(), digits)
    except CrewtraceError as error:
        raise HTTPException(404, str(error).replace("`", "")) from None

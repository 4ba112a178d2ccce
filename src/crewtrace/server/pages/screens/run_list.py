"""Reads one page of the list of runs."""

from __future__ import annotations

import re
from dataclasses import replace

from starlette.exceptions import HTTPException

from crewtrace.server.pages import filters, listing
from crewtrace.server.pages.visit import View, Visit
from crewtrace.store import browsing, runs
from crewtrace.store.protocol import Store
from crewtrace.store.selection import SORTS

PAGE_SIZE = 50
_PREVIEW = 1000  # characters


def show(visit: Visit, db: Store) -> View:
    sort = filters.choice(visit.given, "sort", SORTS) or "start"
    is_ascending = filters.choice(visit.given, "order", ("asc", "desc")) == "asc"
    page, before = visit.number("page"), _before(visit.given.get("before"))
    selection = visit.selection(db)
    ordered = replace(selection, sort=sort, ascending=is_ascending, before=before)
    found = browsing.page(db, ordered, (page - 1) * PAGE_SIZE, PAGE_SIZE + 1, _PREVIEW)
    is_by_time = (sort, is_ascending) == ("start", False)
    onward = None
    if len(found) > PAGE_SIZE:
        # A page that follows a run stays as it is while new runs arrive.
        last = found[PAGE_SIZE - 1]
        place = f"{last.start_ns}-{last.run_id}"
        onward = visit.here(before=place) if is_by_time else visit.here(page=page + 1)
    values = {
        "rows": listing.judged(db, found[:PAGE_SIZE]),
        "total": runs.total(db, selection),
        "choices": browsing.choices(db),
        "sort": sort,
        "is_ascending": is_ascending,
        "is_by_time": is_by_time,
        "back": visit.here() if before else visit.here(page=page - 1) if page > 1 else None,
        "onward": onward,
    }
    return View("runs.html", values)


def _before(typed: str | None) -> tuple[int, str] | None:
    if typed is None:
        return None
    if not (parts := re.fullmatch("([0-9]{1,19})-(.+)", typed)):
        raise HTTPException(400, "The value of before, in the address, is not a place in the list.")
    return int(parts[1]), parts[2]

"""Reads the groups of failures."""

from __future__ import annotations

from dataclasses import replace

from crewtrace.report.failures import trait_text
from crewtrace.server.pages import filters
from crewtrace.server.pages.visit import View, Visit, failures_of
from crewtrace.store import browsing, runs, verdicts
from crewtrace.store.protocol import Store
from crewtrace.store.selection import ANY, Selection

PAGE_SIZE = 25


def show(visit: Visit, db: Store) -> View:
    page = visit.number("page")
    selection = runs.pinned(db, filters.selection(visit.filters))
    found = failures_of(db, selection)
    key = visit.filters.get("group", "").strip()
    groups = [group for group in found.groups if key in ("", group.key)]
    values = {
        "found": found,
        "awaited": verdicts.awaited(db, Selection()) if visit.activity.rules_in_force else 0,
        "undecided": runs.total(db, replace(selection, undecided_rules=(ANY,), wildcard=True)),
        "groups": groups[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
        "page": page,
        "has_more": len(groups) > page * PAGE_SIZE,
        "trait_text": trait_text,
        "choices": browsing.choices(db),
    }
    return View("failures.html", values)

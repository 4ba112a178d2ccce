"""Reads the list of sessions, and one session turn by turn."""

from __future__ import annotations

from starlette.exceptions import HTTPException

from crewtrace.server.pages import listing
from crewtrace.server.pages.visit import View, Visit
from crewtrace.store import browsing, figures, scores
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.text import one_line

PAGE_SIZE = 50
_LONGEST = 20_000  # characters of a turn's inputs or answer


def show_all(visit: Visit, db: Store) -> View:
    """List the sessions that have a selected run. Their figures are of all their runs."""
    page = visit.number("page")
    found = browsing.latest_sessions(db, visit.selection(db), PAGE_SIZE + 1, (page - 1) * PAGE_SIZE)
    shown = found[:PAGE_SIZE]
    score = next(iter(scores.names_by_people(db)), None)
    whole = Selection(sessions=tuple(shown))
    totals = figures.by(db, whole, "session", score, PAGE_SIZE) if shown else {}
    openings = browsing.openings(db, shown)
    values = {
        "rows": [(each, totals[each], openings[each]) for each in shown if each in totals],
        "score": score,
        "page": page,
        "has_more": len(found) > PAGE_SIZE,
        "choices": browsing.choices(db),
    }
    return View("sessions.html", values)


def show_one(visit: Visit, db: Store) -> View:
    session, page = visit.given.get("id", ""), visit.number("page")
    selection = Selection(sessions=(session,))
    if not (total := figures.total(db, selection, None)).runs:
        raise HTTPException(404, f"There is no session '{one_line(session)}' in the store.")
    skipped = (page - 1) * PAGE_SIZE
    turns = listing.judged(db, browsing.page(db, selection, skipped, PAGE_SIZE, _LONGEST))
    values = {
        "session": session,
        "total": total,
        "turns": turns,
        "users": list(dict.fromkeys(turn.run.user_id for turn in turns if turn.run.user_id)),
        "skipped": skipped,
        "longest": _LONGEST,
        "page": page,
        "has_more": total.runs > skipped + PAGE_SIZE,
    }
    return View("session.html", values)

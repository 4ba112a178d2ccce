"""Reads the figures of the selected runs: over time, and by crew, model, agent or user."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

from crewtrace.report.run_list import utc_time
from crewtrace.server.pages import filters
from crewtrace.server.pages.charts import Chart, Series, Timeline, brief
from crewtrace.server.pages.visit import View, Visit
from crewtrace.store import browsing, figures, runs, scores
from crewtrace.store.figures import Dimension, Figures
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.text import dollars, seconds, short_id

DIMENSIONS = ("crew", "model", "agent", "user")
PAGE_SIZE = 15
_MOST_RELEASES = 9
_MARK_WIDTH = 6  # percent of a chart


class Release(NamedTuple):
    """The first use of a new version of a crew, or of a model."""

    first_ns: int
    what: str
    version: str


def show(visit: Visit, db: Store) -> View:
    by = cast("Dimension", filters.choice(visit.given, "by", DIMENSIONS) or "crew")
    page, selection = visit.number("page"), visit.selection(db)
    values: dict[str, object] = {"choices": browsing.choices(db), "total": Figures()}
    if not (period := runs.period(db, selection)):
        return View("overview.html", values)
    names = scores.names_by_people(db)
    score = visit.given.get("feedback") or next(iter(names), None)
    timeline = Timeline.covering(*period)
    found = figures.over_time(db, selection, score, timeline.start_ns, timeline.period_ns)
    rows = figures.by(db, selection, by, score, PAGE_SIZE + 1, (page - 1) * PAGE_SIZE)
    releases = _releases(visit, db, selection, timeline)
    end_ns = timeline.start_of(timeline.periods)
    shown = sorted(each for each in releases if period.first_ns <= each.first_ns < end_ns)
    values |= {
        "total": figures.total(db, selection, score),
        "timeline": timeline,
        "limits": [_limits(timeline, number, selection) for number in range(timeline.periods)],
        "charts": _charts([found.get(number, Figures()) for number in range(timeline.periods)]),
        "marks": _marks(shown[-_MOST_RELEASES:], timeline),
        "score": score,
        "score_names": names,
        "dimensions": DIMENSIONS,
        "by": by,
        "rows": list(rows.items())[:PAGE_SIZE],
        "page": page,
        "has_more": len(rows) > PAGE_SIZE,
    }
    return View("overview.html", values)


def _marks(releases: list[Release], timeline: Timeline) -> list[list[Release]]:
    """Gather the releases whose marks would cover one another."""
    marks: list[list[Release]] = []
    for each in releases:
        since = timeline.place(marks[-1][0].first_ns) if marks else -_MARK_WIDTH
        if timeline.place(each.first_ns) - since >= _MARK_WIDTH:
            marks.append([])
        marks[-1].append(each)
    return marks


def _limits(timeline: Timeline, number: int, selection: Selection) -> dict[str, str]:
    """Give the filters for one period's runs. At either end, the page's own limit is the nearer."""
    limits = {}
    if number or not selection.since:
        limits["since"] = utc_time(timeline.start_of(number)).replace(" ", "T")
    if number < timeline.periods - 1 or not selection.until:
        limits["until"] = utc_time(timeline.start_of(number + 1)).replace(" ", "T")
    return limits


def _charts(periods: list[Figures]) -> dict[str, Chart]:
    def series(field: str, title: str, colour: str, is_line: bool = False) -> Series:
        return Series(title, colour, [getattr(each, field) for each in periods], is_line)

    return {
        "runs": Chart.of(brief, series("runs", "runs", "blue")),
        "failures": Chart.of(
            brief, series("broken", "broke a rule", "amber"), series("crashed", "crashed", "red")
        ),
        "latency": Chart.of(
            seconds,
            series("p95_s", "at the 95th percentile", "slate", True),
            series("median_s", "median", "blue", True),
        ),
        "tokens": Chart.of(brief, series("tokens", "tokens", "violet")),
        "cost": Chart.of(dollars, series("cost_usd", "spent", "teal")),
        "feedback": Chart.of(brief, series("feedback", "on average", "green", True)),
    }


def _releases(
    visit: Visit, db: Store, selection: Selection, timeline: Timeline
) -> Iterator[Release]:
    # What is new is judged against all that these crews ever ran, whatever else is filtered.
    history = Selection(crews=selection.crews, experiments=selection.experiments)
    history = replace(history, wildcard=selection.wildcard)
    versions = figures.versions(db, history)
    seen: dict[str | None, set[str | None]] = {}
    for each in versions:
        known = seen.setdefault(each.crew, {None, each.commit, each.definition})
        for noun, value in (("commit", each.commit), ("definition", each.definition)):
            if value and value not in known:
                yield Release(each.first_ns, f"{each.crew or 'new'} {noun}", short_id(value))
                break
        known |= {each.commit, each.definition}
    firsts = visit.models.first_answers(db, history)
    for model, first_ns in firsts.items():
        # A crew may have used several from its start.
        if first_ns - min(firsts.values()) >= timeline.period_ns:
            yield Release(first_ns, "model", model)

"""Renders the app's templates, with its assets and its ways of writing figures."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib.resources import files

from jinja2 import Environment

from crewtrace import text
from crewtrace.report import run_list
from crewtrace.report.html.page import environment
from crewtrace.report.html.summary import change
from crewtrace.server.pages import charts, filters, listing
from crewtrace.server.pages.visit import View, Visit

_PACKAGE = "crewtrace.server.pages"
_STATUS_TONES = {"ok": "untriggered", "error": "fail", "dead": "fail", "running": "active"}


def render(view: View, visit: Visit) -> str:
    return _templates().get_template(view.template).render(view.values, visit=visit)


@cache
def _templates() -> Environment:
    templates = environment(
        _PACKAGE,
        more_style=_assets("shell.css", "charts.css", "screens.css"),
        served_script=_assets("live.js", "forms.js", "keys.js"),
    )
    templates.globals.update(
        FILTERS=filters.FILTERS, VERDICTS=filters.VERDICTS, STATUSES=filters.STATUS_CHOICES
    )
    templates.filters.update(
        brief=_or_unknown(charts.brief),
        change=change,
        dollars=_or_unknown(text.dollars),
        seconds=_or_unknown(text.seconds),
        score=_or_unknown(lambda value: f"{round(value, 2):,g}"),
        inputs_text=listing.inputs_text,
        share=_share,
        utc=run_list.utc_time,
        when=charts.when,
        last_heard=run_list.last_heard,
        run_duration=run_list.run_duration,
        run_tokens=lambda run: run_list.run_tokens(run)[0],
        run_cost=lambda run: run_list.run_cost(run)[0],
        status_tone=lambda status: _STATUS_TONES.get(status, "warn"),
    )
    return templates


def _or_unknown(show: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: "-" if value is None else show(value)


def _share(part: int, whole: int) -> str:
    """Write a percentage that reads 0% or 100% only when it is."""
    if part in (0, whole):
        return "100%" if part else "0%"
    value = min(part / whole, 0.999)
    return "<0.1%" if value < 0.001 else f"{value:.0%}" if 0.1 <= value < 0.99 else f"{value:.1%}"


def _assets(*names: str) -> str:
    return "".join((files(_PACKAGE) / "assets" / name).read_text("utf-8") for name in names)

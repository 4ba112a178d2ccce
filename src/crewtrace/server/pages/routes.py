"""Routes and renders the pages. Links are relative, so that they work under a proxy's prefix."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from crewtrace.errors import CrewtraceError
from crewtrace.model.results import Violation
from crewtrace.report.html import render_run
from crewtrace.report.html.page import environment
from crewtrace.server.pages import run_list
from crewtrace.store import verdicts
from crewtrace.store.database import reading
from crewtrace.store.run_tree import load_run
from crewtrace.store.selection import Selection

_PACKAGE = "crewtrace.server.pages"
_STYLE = (files(_PACKAGE) / "runs.css").read_text("utf-8")
_FILTERS = ("case", "experiment", "failed_rule")


def _runs(request: Request) -> str:
    given = request.query_params
    filters = {name: given[name] for name in _FILTERS if given.get(name, "").strip()}
    before = None
    if text := given.get("before"):
        if not (parts := re.fullmatch("([0-9]{1,19})-(.+)", text)):
            raise HTTPException(
                400, "The value of before, in the address, is not a place in the list."
            )
        before = int(parts[1]), parts[2]
    with reading(request.app.state.store) as db:
        page = run_list.page(db, filters, before)
    last = page.runs[-1].run if page.has_more else None
    older = last and filters | {"before": f"{last.start_ns}-{last.run_id}"}
    return _render(
        "runs.html",
        page=page,
        filters=filters,
        newest=before and f"./?{urlencode(filters)}",
        older=older and f"./?{urlencode(older)}",
        address=str(request.base_url).rstrip("/"),
    )


def _run(request: Request) -> str:
    store = request.app.state.store
    with reading(store) as db:
        try:
            tree = load_run(db, Selection(), request.path_params["id"].lower(), messages=True)
        except CrewtraceError as error:
            raise HTTPException(404, str(error).replace("`", "")) from None
        run = tree.run
        found = verdicts.stored(db, [run.run_id]).get(run.run_id, set())

    def findings(verdict: str) -> list[tuple[str, Violation]]:
        of_run = partial(Violation, run_id=run.run_id, trace_id=run.trace_id, case=run.case_id)
        return [
            (v.rule, of_run(span_id=v.span_id, message=v.message or ""))
            for v in sorted(found, key=lambda v: (v.severity, v.rule))
            if v.verdict == verdict
        ]

    return render_run(tree, findings("fail"), store, undecided=findings("undecided"), list_url="..")


def _render(template: str, **context: object) -> str:
    templates = environment(_PACKAGE, more_style=_STYLE, form_action="self")
    return templates.get_template(template).render(context)


def _route(path: str, draw: Callable[[Request], str], list_url: str) -> Route:
    def problem(status: int, message: str) -> Response:
        return HTMLResponse(_render("problem.html", message=message, list_url=list_url), status)

    def endpoint(request: Request) -> Response:
        try:
            return HTMLResponse(draw(request))
        except HTTPException as error:
            return problem(error.status_code, error.detail)
        except CrewtraceError as error:
            return problem(503, str(error))

    return Route(path, endpoint)


ROUTES = [_route("/", _runs, "."), _route("/runs/{id}", _run, "..")]

"""The sidecar's HTTP routes. Handlers find `store` and `activity` in `request.app.state`."""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from crewtrace.sidecar import metrics, over_http, pages, query
from crewtrace.sidecar.activity import Activity


async def _health(_request: Request) -> Response:
    return PlainTextResponse("ok\n")


ROUTES: list[BaseRoute] = [
    *over_http.ROUTES,
    *query.ROUTES,
    *metrics.ROUTES,
    *pages.ROUTES,
    Route("/healthz", _health),
]


def build(store: str | None, activity: Activity) -> Starlette:
    """`store` is as the user named it, for `store.database.reading`."""
    app = Starlette(routes=ROUTES)
    app.state.store = store
    app.state.activity = activity
    app.state.tally = metrics.Tally(store)
    return app

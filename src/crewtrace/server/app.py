"""The sidecar's HTTP routes. Handlers find `store` and `activity` in `request.app.state`."""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from crewtrace.server import http_receiver, jaeger_api, metrics, pages
from crewtrace.server.activity import Activity


async def _health(_request: Request) -> Response:
    return PlainTextResponse("ok\n")


ROUTES: list[BaseRoute] = [
    *http_receiver.ROUTES,
    *jaeger_api.ROUTES,
    *metrics.ROUTES,
    *pages.ROUTES,
    Route("/healthz", _health),
]


def build(store: str | None, activity: Activity) -> Starlette:
    """`store` is as the user named it, for `store.database.reading`."""
    app = Starlette(routes=ROUTES)
    app.state.store = store
    app.state.activity = activity
    app.state.tally = metrics.Collector(store)
    return app

"""Gathers the HTTP routes. Handlers find `store` and `activity` in `request.app.state`."""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from crewtrace.server import http_receiver, metrics
from crewtrace.server.activity import Activity
from crewtrace.server.jaeger_api import routes as jaeger_api
from crewtrace.server.pages import routes as pages
from crewtrace.store.model_history import ModelHistory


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
    """Build the application. `store` is as the user named it."""
    app = _with_pages(ROUTES, store, activity)
    app.state.collector = metrics.Collector(store)
    app.state.is_receiving = True
    return app


def build_viewer(store: str | None, activity: Activity) -> Starlette:
    """Build the pages alone, with no receiver."""
    return _with_pages([*pages.ROUTES, Route("/healthz", _health)], store, activity)


def _with_pages(routes: list[BaseRoute], store: str | None, activity: Activity) -> Starlette:
    app = Starlette(routes=routes)
    app.state.store = store
    app.state.activity = activity
    app.state.models = ModelHistory()
    app.state.is_receiving = False
    return app

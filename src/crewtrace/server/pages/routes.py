"""Routes requests to the screens, and turns what goes wrong into a page that says so."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from crewtrace.errors import CrewtraceError
from crewtrace.server.pages import writes
from crewtrace.server.pages.rendering import render
from crewtrace.server.pages.screens import (
    experiments,
    failures,
    overview,
    review,
    rules,
    run,
    run_list,
    sessions,
    two_runs,
)
from crewtrace.server.pages.visit import View, Visit
from crewtrace.store.database import reading
from crewtrace.store.protocol import Store

_LARGEST_BODY = 64 << 10
# Pages queue for threads of their own, so that no number of browsers can starve the receiver.
_workers = ThreadPoolExecutor(2, thread_name_prefix="crewtrace-page")


def _screen(path: str, show: Callable[[Visit, Store], View]) -> Route:
    def answer(visit: Visit) -> Response:
        try:
            with reading(visit.store) as db:
                view, status = show(visit, db), 200
        except (HTTPException, CrewtraceError) as error:
            status, message = _problem(error)
            view = View("problem.html", {"message": message})
        return HTMLResponse(render(view, visit), status)

    async def endpoint(request: Request) -> Response:
        return await asyncio.wrap_future(_workers.submit(answer, Visit(request, path)))

    return Route(path, endpoint)


def _write(path: str, act: Callable[[Visit, Mapping[str, str]], None]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            fields = await _fields(request)
            await asyncio.wrap_future(_workers.submit(act, Visit(request, path), fields))
        except (HTTPException, CrewtraceError) as error:
            status, message = _problem(error)
            return JSONResponse({"message": message}, status)
        return Response(status_code=204)

    return Route(path, endpoint, methods=["POST"])


async def _fields(request: Request) -> dict[str, str]:
    # Another site's page can post a form or plain text without asking first, but never JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "Content-Type must be application/json")
    body = b""
    with suppress(ValueError, RecursionError, ClientDisconnect):
        async for part in request.stream():
            if len(body := body + part) > _LARGEST_BODY:
                raise HTTPException(413, f"send at most {_LARGEST_BODY >> 10} KiB")
        sent = json.loads(body)
        if isinstance(sent, dict) and all(isinstance(value, str) for value in sent.values()):
            return sent
    raise HTTPException(400, "the body must be a JSON object whose values are text")


def _problem(error: Exception) -> tuple[int, str]:
    return (
        (error.status_code, error.detail) if isinstance(error, HTTPException) else (503, str(error))
    )


ROUTES = [
    _screen("/", run_list.show),
    _screen("/runs/{id}", run.show),
    _screen("/compare", two_runs.show),
    _screen("/overview", overview.show),
    _screen("/failures", failures.show),
    _screen("/sessions", sessions.show_all),
    _screen("/session", sessions.show_one),
    _screen("/experiments", experiments.show),
    _screen("/rules", rules.show),
    _screen("/review", review.show),
    _write("/runs/{id}/scores", writes.score),
    _write("/rules/judge", writes.judge_again),
]

"""Serves an application over HTTP, behind the access checks, until SIGTERM or SIGINT."""

from __future__ import annotations

import signal

import uvicorn
from starlette.applications import Starlette

from crewtrace.server.access import Access, Guarded
from crewtrace.server.activity import Activity

_FINISH_REQUESTS_S = 3


def http_server(routes: Starlette, access: Access, activity: Activity) -> uvicorn.Server:
    server = uvicorn.Server(
        uvicorn.Config(
            Guarded(routes, access, activity),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=120,  # longer than exporters keep an idle connection
            timeout_graceful_shutdown=_FINISH_REQUESTS_S,
        )
    )
    # uvicorn takes these over, and raises the signal again when it has stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    return server

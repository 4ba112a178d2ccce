"""OTLP over HTTP."""

import json

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from crewtrace.store.importing import store_requests


async def _export(request: Request) -> Response:
    added = store_requests(request.app.state.store, [json.loads(await request.body())])
    request.app.state.activity.accepted(added.offered)
    return JSONResponse({})


ROUTES = [Route("/v1/traces", _export, methods=["POST"])]

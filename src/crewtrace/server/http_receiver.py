"""Receives OTLP over HTTP, as protobuf or JSON, and answers in kind. Scores come as JSON."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from google.protobuf import json_format
from google.protobuf.message import Message
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from crewtrace.server.intake import LARGEST_REQUEST, READ_WITHIN_S, Intake, too_large, too_slow
from crewtrace.server.refusal import RETRY_AFTER_S, Refusal

# A page may post only forms and plain text without asking first, so those are never taken.
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_ENCODINGS = {"": False, "identity": False, "gzip": True, "x-gzip": True, "deflate": True}


async def _receive(request: Request) -> Response:
    intake: Intake = request.app.state.intake
    handle = _scores if request.scope["path"].endswith("/scores") else _traces
    try:
        return await handle(request, intake)
    except Refusal as refusal:
        intake.activity.refused(refusal.reason)
        return refused(refusal, request.headers)


async def _traces(request: Request, intake: Intake) -> Response:
    if not request.scope["path"].endswith("/traces"):
        raise Refusal(
            "other_signal",
            "the sidecar takes only traces. Set OTEL_METRICS_EXPORTER and OTEL_LOGS_EXPORTER"
            " to none, or send those elsewhere",
        )
    is_json = _media_type(request.headers) == _JSON
    async with _posted(request, intake, "OTLP", _PROTOBUF, _JSON) as (body, is_packed):
        answer = await intake.take(body, is_json=is_json, is_packed=is_packed)
    return _in_kind(answer, request.headers)


async def _scores(request: Request, intake: Intake) -> Response:
    async with _posted(request, intake, "scores", _JSON) as (body, is_packed):
        return JSONResponse({"accepted": await intake.take_scores(body, is_packed=is_packed)})


@asynccontextmanager
async def _posted(
    request: Request, intake: Intake, what: str, *media_types: str
) -> AsyncIterator[tuple[bytes, bool]]:
    """Give the body, and whether it is compressed. It counts as in flight within the block."""
    headers = request.headers
    if request.method != "POST":
        raise Refusal("wrong_method", f"send {what} here with POST")
    if _media_type(headers) not in media_types:
        raise Refusal("unsupported_type", f"Content-Type must be {' or '.join(media_types)}")
    if (is_packed := _ENCODINGS.get(headers.get("content-encoding", "").lower())) is None:
        raise Refusal("unsupported_type", "Content-Encoding must be gzip, deflate or absent")
    if int(headers.get("content-length", 0)) > LARGEST_REQUEST:
        raise too_large()
    with intake.room() as hold:
        try:
            body = await asyncio.wait_for(_body(request, hold), READ_WITHIN_S)
        except (asyncio.TimeoutError, ClientDisconnect):
            raise too_slow() from None
        yield body, is_packed


async def _body(request: Request, hold: Callable[[int], None]) -> bytes:
    parts = []
    async for part in request.stream():
        hold(len(part))
        parts.append(part)
    return b"".join(parts)


def refused(refusal: Refusal, asked: Headers) -> Response:
    if _media_type(asked) in (_PROTOBUF, _JSON):
        response = _in_kind(refusal.status(), asked, refusal.http_status)
    else:
        response = PlainTextResponse(f"{refusal.status().message}\n", refusal.http_status)
    if refusal.is_retryable:
        response.headers["Retry-After"] = str(RETRY_AFTER_S)
    elif refusal.http_status == 401:
        response.headers.append("WWW-Authenticate", 'Basic realm="crewtrace", charset="UTF-8"')
        response.headers.append("WWW-Authenticate", 'Bearer realm="crewtrace"')
    elif refusal.http_status == 405:
        response.headers["Allow"] = "POST"
    return response


def _in_kind(message: Message, asked: Headers, status: int = 200) -> Response:
    if _media_type(asked) == _JSON:
        return Response(json_format.MessageToJson(message, indent=None), status, media_type=_JSON)
    return Response(message.SerializeToString(), status, media_type=_PROTOBUF)


def _media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


ROUTES = [
    Route(f"/v1/{signal}", _receive, methods=["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
    for signal in ("traces", "scores", "metrics", "logs")
]

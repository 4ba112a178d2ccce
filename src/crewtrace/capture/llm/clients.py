"""Watches the replies that HTTP clients and SDKs receive from models, changing nothing.

The bill is read here because CrewAI's own counts miss cache tokens, retries and answers that
fail to parse. A library is patched only once something else has imported it.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from crewtrace.capture.llm import calls, dialects, streams
from crewtrace.capture.llm.refusals import is_refusal
from crewtrace.capture.llm.request import Request
from crewtrace.capture.patches import Function, Patches
from crewtrace.recording import ambient, spans
from crewtrace.recording.faults import shielded, swallow, warn_once

Wrap = Callable[[Function], Function]
# From a client method's arguments to the dialect it will be answered in and the request's body.
Recognise = Callable[..., tuple[dialects.Dialect | None, Any]]
# Takes in what the method returned, and gives back the object that will stream the rest, if any.
Receive = Callable[[Request, Any], object]

_watching: ContextVar[bool] = ContextVar("crewtrace.watching", default=False)


class Clients:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._waiting = dict(_SEAMS)
        self._lock = threading.Lock()

    def patch_imported(self) -> None:
        if sys.modules.keys().isdisjoint(tuple(self._waiting)):
            return
        with self._lock:
            for name in tuple(self._waiting):
                module = sys.modules.get(name)
                if module and not getattr(module.__spec__, "_initializing", False):
                    for seam, wrap in self._waiting[name].items():
                        self._patch(module, seam, wrap)
                    del self._waiting[name]

    def _patch(self, module: Any, seam: str, wrap: Wrap) -> None:
        class_name, method = seam.split(".")
        if not self._patches.wrap(getattr(module, class_name, None), method, wrap):
            warn_once(
                f"seam {module.__name__}",
                f"{module.__name__} has no {seam}, so the tokens of calls made through it are "
                "stored as unknown. Upgrade crewtrace.",
            )


def _watch(recognise: Recognise, receive: Receive, *, direct: bool = False) -> Wrap:
    """Wraps a method that sends one request. With `direct`, even one that no LLM class made."""

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request | None:
        try:
            # An SDK that is watched may send through an HTTP client that is watched too.
            if _watching.get():
                return None
            if call := calls.active():
                dialect, body = recognise(*args, **kwargs)
                return call.begin_request(dialect, body) if dialect else None
            if direct and (span := spans.current()) and span.run and span.kind != "llm":
                dialect, body = recognise(*args, **kwargs)
                return calls.direct_request(dialect, body) if dialect else None
        except Exception as error:
            swallow(error, "watching a model request")
        return None

    def received(request: Request, reply: Any) -> Any:
        try:
            if (stream := receive(request, reply)) is not None:
                streams.watched[stream] = request
            else:
                request.end()
        except Exception as error:
            swallow(error, "reading a model's reply")
        return reply

    def wrap(original: Function) -> Function:
        def send(*args: Any, **kwargs: Any) -> Any:
            if (request := begin(args, kwargs)) is None:
                return original(*args, **kwargs)
            with _InFlight(request):
                return received(request, original(*args, **kwargs))

        async def send_async(*args: Any, **kwargs: Any) -> Any:
            if (request := begin(args, kwargs)) is None:
                return await original(*args, **kwargs)
            with _InFlight(request):
                reply = received(request, await original(*args, **kwargs))
            return (
                streams.tee_async(reply, request, streams.keep_gemini)
                if inspect.isasyncgen(reply)
                else reply
            )

        return send_async if inspect.iscoroutinefunction(original) else send

    return wrap


class _InFlight:
    def __init__(self, request: Request) -> None:
        self._request, self._handling = request, sys.exc_info()[1]

    def __enter__(self) -> None:
        self._token = _watching.set(True)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        ambient.reset(self._token)
        if error is not None:
            self._request.error = error
            with shielded("reading a model's error"):
                self._request.refused = is_refusal(error, self._handling)
            self._request.end()


def _http_request(_client: Any, request: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
    if request.method != "POST":
        return None, None
    body = getattr(request, "_content", None) or getattr(request, "body", None)
    return dialects.spoken_at(str(request.url)), body


def _http_reply(request: Request, response: Any) -> object:
    request.status = response.status_code
    request.refused = response.status_code >= 300
    content = getattr(response, "_content", None)  # the public property would read the stream
    if isinstance(content, bytes):
        request.chunks.append(content)
        return None
    return None if request.refused else response


def _gemini_request(
    _client: Any, http_method: str, path: str, *_: Any, **__: Any
) -> tuple[Any, Any]:
    return dialects.spoken_at(path), None


def _gemini_reply(request: Request, reply: Any) -> object:
    if inspect.isasyncgen(reply):
        return reply
    streams.keep_gemini(request, reply)
    return None


def _azure_request(*_: Any, **kwargs: Any) -> tuple[Any, Any]:
    return dialects.chat, kwargs


def _azure_reply(request: Request, reply: Any) -> object:
    if hasattr(reply, "__anext__"):
        return reply
    request.events.append(reply.as_dict())
    return None


def _bedrock_request(_client: Any, operation_name: str, api_params: Any) -> tuple[Any, Any]:
    is_converse = operation_name in ("Converse", "ConverseStream")
    return dialects.bedrock if is_converse else None, api_params


def _bedrock_reply(request: Request, reply: Any) -> object:
    request.events.append({key: value for key, value in reply.items() if key != "stream"})
    return reply.get("stream")


_HTTP = _watch(_http_request, _http_reply, direct=True)
_GEMINI = _watch(_gemini_request, _gemini_reply)
_BEDROCK = _watch(_bedrock_request, _bedrock_reply)
_HTTPX = {
    "Client.send": _HTTP,
    "AsyncClient.send": _HTTP,
    "Response.iter_bytes": streams.watch_body,
    "Response.aiter_bytes": streams.watch_body,
}
_SEAMS: dict[str, dict[str, Wrap]] = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests": {"Session.send": _HTTP, "Response.iter_content": streams.watch_body},
    # These go through aiohttp or urllib3, whose streams cannot be watched as simply.
    "google.genai._api_client": {
        "BaseApiClient.async_request": _GEMINI,
        "BaseApiClient.async_request_streamed": _GEMINI,
    },
    "azure.ai.inference.aio": {
        "ChatCompletionsClient.complete": _watch(_azure_request, _azure_reply)
    },
    "azure.ai.inference.models": {"AsyncStreamingChatCompletions.__anext__": streams.watch_events},
    "botocore.client": {"BaseClient._make_api_call": _BEDROCK},
    "botocore.eventstream": {"EventStream._parse_event": streams.watch_events},
    "aiobotocore.client": {"AioBaseClient._make_api_call": _BEDROCK},
    "aiobotocore.eventstream": {
        "AioEventStream._parse_event": streams.watch_events,
        "AioEventStream.__aiter__": streams.wait_for_bedrocks_bill,
    },
}

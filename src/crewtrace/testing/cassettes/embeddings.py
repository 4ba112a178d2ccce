"""Records and replays requests for embeddings, and keeps a replay from reaching any other model.

It works beneath each HTTP client, so it suits every provider and capture reads the bill as usual.
"""

from __future__ import annotations

import inspect
import io
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from crewtrace import conventions as names
from crewtrace.integrations.llm_clients import models, providers, transports
from crewtrace.integrations.patches import Function, Wrap, in_place_of, shaped_like
from crewtrace.testing.cassettes import matching
from crewtrace.testing.cassettes.file import Embedding
from crewtrace.testing.setup_errors import SetupErrors
from crewtrace.text import one_line
from crewtrace.tracing import spans

_SENDERS = (
    *(
        f"{library}:{client}._send_single_request"
        for library in ("httpx", "httpx2")
        for client in ("Client", "AsyncClient")
    ),
    "requests.adapters:HTTPAdapter.send",
    "botocore.httpsession:URLLib3Session.send",
)
_PROBE = "dimension probe"  # what CrewAI embeds to learn the size of a vector
_HOLDING_TEXT = {
    *("input", "inputs", "inputText", "prompt", "text", "texts"),
    *("request", "requests", "content", "parts"),
}
_BEDROCKS_BILL = "x-amzn-bedrock-input-token-count"


def recording_into(kept: dict[str, Embedding]) -> dict[str, Wrap]:
    def keep(request: Any, response: Any) -> Any:
        if response.status_code != 200:
            return response
        reply = json.loads(response.content)
        if isinstance(reply, dict) and "texts" in reply:  # Cohere repeats what it was given
            reply["texts"] = matching.safe(reply["texts"])
        headers = {
            name: response.headers[name] for name in (_BEDROCKS_BILL,) if name in response.headers
        }
        entry = Embedding(asked=_asked(request), reply=_compact(reply), headers=headers)
        kept[key_of(entry.asked)] = entry
        # botocore hands its caller the raw stream, which has now been read.
        return _response(request, entry) if _library(request) == "botocore" else response

    def wrap(send: Function) -> Function:
        def wrapper(client: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            is_wanted = _is_to_be_kept(request)
            response = send(client, request, *args, **kwargs)
            if is_wanted and hasattr(response, "read"):
                response.read()
            return keep(request, response) if is_wanted else response

        async def wrapper_async(client: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            response = await send(client, request, *args, **kwargs)
            if not _is_to_be_kept(request):
                return response
            await response.aread()
            return keep(request, response)

        return wrapper_async if inspect.iscoroutinefunction(send) else wrapper

    return dict.fromkeys(_SENDERS, wrap)


def replaying_from(find: Callable[[str], Embedding], setup_errors: SetupErrors) -> dict[str, Wrap]:
    """Make the wrappers that replay embeddings. `find` gives a key's entry, or fails the replay."""

    def answer(request: Any) -> Any:
        return _replayed(request, find(key_of(_asked(request))))

    def wrap(send: Function) -> Function:
        def wrapper(client: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            url = _url(request)
            if _is_for_embeddings(request):
                return in_place_of(send, lambda: answer(request))()
            if request.method == "POST" and (providers.dialect_at(url) or "/invoke" in url):
                setup_errors.raise_(
                    f"the replay tried to reach {one_line(url.rpartition('@')[2], 120)}. A request "
                    "sent with no LLM class is recorded only inside a tool. Move it into one."
                )
            return send(client, request, *args, **kwargs)

        return shaped_like(send, wrapper)

    return dict.fromkeys(_SENDERS, wrap)


def reusing(entries: Sequence[Embedding]) -> dict[str, Wrap]:
    """Make the wrappers that answer the recorded requests, and send any other."""
    known = probes(entries) | by_key(entries)

    def wrap(send: Function) -> Function:
        def wrapper(client: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            if _is_for_embeddings(request) and (entry := known.get(key_of(_asked(request)))):
                return in_place_of(send, lambda: _replayed(request, entry))()
            return send(client, request, *args, **kwargs)

        return shaped_like(send, wrapper)

    return dict.fromkeys(_SENDERS, wrap) if known else {}


def key_of(asked: Any) -> str:
    return matching.normalised(json.dumps(asked, sort_keys=True, indent=0, ensure_ascii=False))


def by_key(entries: Iterable[Embedding]) -> dict[str, Embedding]:
    return {key_of(entry.asked): entry for entry in entries}


def probes(entries: Iterable[Embedding]) -> dict[str, Embedding]:
    """Answer the probe that a machine with no collection sends. Any vector serves."""
    return {key_of(_as_probe(entry.asked)): entry for entry in entries}


def _as_probe(asked: Any) -> Any:
    if isinstance(asked, dict):
        return {
            name: _as_probe(value) if name in _HOLDING_TEXT else value
            for name, value in asked.items()
        }
    if isinstance(asked, list):
        return [_as_probe(each) for each in asked]
    return _PROBE


def _is_for_embeddings(request: Any) -> bool:
    return request.method == "POST" and providers.dialect_at(_url(request)) is providers.embeddings


def _is_to_be_kept(request: Any) -> bool:
    """Tell whether to record a request. A replay never reaches one inside another recorded call."""
    return _is_for_embeddings(request) and not ((span := spans.current()) and span.transcript)


def _asked(request: Any) -> Any:
    body = request.read() if hasattr(request, "read") else request.body
    asked = body.decode(errors="replace") if isinstance(body, bytes) else str(body)
    with suppress(ValueError):
        asked = json.loads(asked)
    model = models.model_at(_url(request))
    return matching.safe({"model": model, "request": asked} if model else asked)


def _replayed(request: Any, entry: Embedding) -> Any:
    if watched := transports.in_flight.get():
        watched.span.set({names.REPLAYED: True})
    return _response(request, entry)


def _response(request: Any, entry: Embedding) -> Any:
    body = entry.reply.encode()
    headers = {
        "content-type": "application/json",
        "content-length": str(len(body)),
        **entry.headers,
    }
    library = sys.modules[_library(request)]
    if library.__name__.startswith("httpx"):
        return library.Response(200, headers=headers, content=body, request=request)
    from urllib3 import HTTPResponse

    raw = HTTPResponse(io.BytesIO(body), headers, 200, preload_content=False)
    if library.__name__ == "requests":
        return library.adapters.HTTPAdapter().build_response(request, raw)
    return library.awsrequest.AWSResponse(request.url, 200, headers, raw)


def _library(request: Any) -> str:
    return type(request).__module__.partition(".")[0]


def _url(request: Any) -> str:
    return str(request.url).partition("?")[0]


def _compact(reply: Any) -> str:
    return json.dumps(reply, separators=(",", ":"), ensure_ascii=False)

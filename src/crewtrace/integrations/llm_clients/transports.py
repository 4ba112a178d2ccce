"""Watches the replies that HTTP clients and SDKs receive from models, changing nothing.

The bill is read here because CrewAI's own counts miss cache tokens, retries and answers that
fail to parse.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from crewtrace.integrations.llm_clients import calls, models, providers, streams
from crewtrace.integrations.llm_clients.answers import get
from crewtrace.integrations.llm_clients.refusals import is_refusal
from crewtrace.integrations.llm_clients.request import LlmRequest, Outgoing
from crewtrace.integrations.patches import Function, Wrap
from crewtrace.tracing import context, spans
from crewtrace.tracing.faults import shielded, swallow

# Takes a client method's arguments. None for anything but a request to a model.
Recognise = Callable[..., Outgoing | None]
# Takes in what the method returned, and gives back the object that will stream the rest, if any.
Receive = Callable[[LlmRequest, Any], object]

in_flight: ContextVar[LlmRequest | None] = ContextVar("crewtrace.request", default=None)


def _begin(
    recognise: Recognise, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> LlmRequest | None:
    span = spans.current()
    # An SDK that is watched may send through an HTTP client that is watched too.
    if span is None or in_flight.get():
        return None
    try:
        outgoing = recognise(*args, **kwargs)
    except (TypeError, AttributeError):  # the client will refuse these arguments too
        return None
    if outgoing is None:
        return None
    if outgoing.dialect is providers.embeddings:
        return calls.direct_request(outgoing)
    if call := calls.active():
        if outgoing.dialect is providers.media:
            return calls.direct_request(outgoing, beside=span)
        # The LLM class knows more of such an answer than its bill.
        is_unread = outgoing.dialect in (providers.bedrock_invoked, providers.other_answer)
        return None if is_unread else call.begin_request(outgoing)
    return calls.direct_request(outgoing) if span.run and span.kind != "llm" else None


def _watch(recognise: Recognise, receive: Receive) -> Wrap:
    """Wrap a method that sends one request."""

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> LlmRequest | None:
        try:
            return _begin(recognise, args, kwargs)
        except Exception as error:
            swallow(error, "watching a model request")
            if (span := spans.current()) and span.run:
                span.run.missed_kinds.add("llm")
        return None

    def received(request: LlmRequest, reply: Any) -> Any:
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
    def __init__(self, request: LlmRequest) -> None:
        self._request, self._handling = request, sys.exc_info()[1]

    def __enter__(self) -> None:
        self._token = in_flight.set(self._request)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        context.reset(self._token)
        if error is not None:
            self._request.error = error
            with shielded("reading a model's error"):
                self._request.refused = is_refusal(error, self._handling)
            self._request.end()


def _at(url: str, body: Any) -> Outgoing | None:
    dialect = providers.dialect_at(url)
    if dialect is None and (likely := providers.possible_dialect_at(url)):
        names_a_model = isinstance(get(Outgoing(likely, body).json(), "model"), str)
        dialect = likely if names_a_model or models.provider_at(url) else None
    if dialect is None:
        return None
    if calls.active() and dialect not in (providers.embeddings, providers.media):
        return Outgoing(dialect, body)  # the LLM class names the model and provider
    return Outgoing(dialect, body, models.model_at(url), models.provider_at(url))


def _http_request(_client: Any, request: Any, *_: Any, **__: Any) -> Outgoing | None:
    if request.method != "POST":
        return None
    body = getattr(request, "_content", None) or getattr(request, "body", None)
    if form := get(request, "stream", "fields"):  # of an upload through httpx
        body = {field.name: field.value for field in form if hasattr(field, "value")}
    return _at(str(request.url), body)


def _http_reply(request: LlmRequest, response: Any) -> object:
    request.status = response.status_code
    request.refused = response.status_code >= 300
    content = getattr(response, "_content", None)  # the public property would read the stream
    if isinstance(content, bytes):
        request.chunks.append(content)
        return None
    return None if request.refused else response


def _gemini_request(
    _client: Any, http_method: str, path: str, request_dict: Any = None, *_: Any, **__: Any
) -> Outgoing | None:
    return _at(path, request_dict)


def _gemini_reply(request: LlmRequest, reply: Any) -> object:
    if inspect.isasyncgen(reply):
        return reply
    streams.keep_gemini(request, reply)
    return None


def _azure_request(client: Any, body: Any = None, **kwargs: Any) -> Outgoing:
    model = getattr(client, "_model", None)
    return Outgoing(providers.chat, body or kwargs, model, "azure.ai.inference")


def _azure_reply(request: LlmRequest, reply: Any) -> object:
    if hasattr(reply, "__anext__"):
        return reply
    request.events.append(reply.as_dict())
    return None


def _bedrock_request(_client: Any, operation_name: str, api_params: Any) -> Outgoing | None:
    if operation_name not in _BEDROCK_DIALECTS:
        return None
    model = str(api_params.get("modelId", operation_name))
    dialect = providers.embeddings if "embed" in model else _BEDROCK_DIALECTS[operation_name]
    return Outgoing(dialect, api_params.get("body", api_params), model, "aws.bedrock")


def _bedrock_reply(request: LlmRequest, reply: Any) -> object:
    request.events.append({k: v for k, v in reply.items() if k not in ("stream", "body")})
    stream = reply.get("stream") or reply.get("body")
    has_bill = request.dialect is not providers.other_answer
    return stream if hasattr(stream, "_parse_event") and has_bill else None


_BEDROCK_DIALECTS = {
    **dict.fromkeys(("Converse", "ConverseStream"), providers.bedrock),
    **dict.fromkeys(("InvokeModel", "InvokeModelWithResponseStream"), providers.bedrock_invoked),
    **dict.fromkeys(("RetrieveAndGenerate", "RetrieveAndGenerateStream"), providers.other_answer),
    **dict.fromkeys(("InvokeAgent", "InvokeInlineAgent", "InvokeFlow"), providers.other_answer),
    **dict.fromkeys(("Rerank", "StartAsyncInvoke", "CreateModelInvocationJob"), providers.media),
}

watch_http = _watch(_http_request, _http_reply)
watch_gemini = _watch(_gemini_request, _gemini_reply)
watch_azure = _watch(_azure_request, _azure_reply)
watch_bedrock = _watch(_bedrock_request, _bedrock_reply)

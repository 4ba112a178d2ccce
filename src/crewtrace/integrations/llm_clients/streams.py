"""Copies a streamed reply onto its request as the client reads it."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, suppress
from typing import Any
from weakref import WeakKeyDictionary

from crewtrace.integrations.llm_clients import calls, providers
from crewtrace.integrations.llm_clients.request import LlmRequest
from crewtrace.integrations.patches import Function
from crewtrace.tracing.faults import shielded

watched: WeakKeyDictionary[object, LlmRequest] = WeakKeyDictionary()
_LONGEST_WAIT_FOR_BILL_S = 1

Keep = Callable[[LlmRequest, Any], None]


def _keep_bytes(request: LlmRequest, chunk: bytes | str) -> None:
    request.chunks.append(chunk.encode() if isinstance(chunk, str) else chunk)


def keep_gemini(request: LlmRequest, reply: Any) -> None:
    request.events.append(json.loads(reply.body))


def _keep_event(request: LlmRequest, event: Any) -> None:
    request.events.append(event := event if isinstance(event, dict) else event.as_dict())
    if "metadata" in event or providers.bedrock_metrics(event):  # the last of Bedrock's
        request.end()


def _tee(items: Iterator[Any], request: LlmRequest, keep: Keep) -> Iterator[Any]:
    try:
        for item in items:
            with shielded("reading a model's stream"):
                keep(request, item)
            yield item
    except Exception as error:
        request.error = error
        raise
    finally:
        request.end()


async def tee_async(items: Any, request: LlmRequest, keep: Keep) -> AsyncGenerator[Any, None]:
    try:
        async for item in items:
            with shielded("reading a model's stream"):
                keep(request, item)
            yield item
    except Exception as error:
        request.error = error
        raise
    finally:
        request.end()
        await items.aclose()


def watch_body(original: Function) -> Function:
    """Wrap a method that iterates over the decoded body of an HTTP response."""

    def iterate(response: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        chunks, request = original(response, *args, **kwargs), watched.pop(response, None)
        return _tee(chunks, request, _keep_bytes) if request else chunks

    def generate(response: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from iterate(response, *args, **kwargs)

    async def generate_async(response: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        chunks, request = original(response, *args, **kwargs), watched.pop(response, None)
        async with aclosing(tee_async(chunks, request, _keep_bytes) if request else chunks) as each:
            async for chunk in each:
                yield chunk

    if inspect.isasyncgenfunction(original):
        return generate_async
    return generate if inspect.isgeneratorfunction(original) else iterate


def watch_events(original: Function) -> Function:
    """Wrap a method that gives the next event of an SDK's stream."""

    def kept(stream: object, event: Any) -> Any:
        with shielded("reading a model's stream"):
            if (request := watched.get(stream)) and event:
                _keep_event(request, event)
        return event

    def ended(stream: object, error: Exception) -> None:
        if request := watched.get(stream):
            request.error = None if isinstance(error, StopAsyncIteration) else error
            request.end()

    def next_event(stream: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return kept(stream, original(stream, *args, **kwargs))
        except Exception as error:
            ended(stream, error)
            raise

    async def next_event_async(stream: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return kept(stream, await original(stream, *args, **kwargs))
        except Exception as error:
            ended(stream, error)
            raise

    return next_event_async if inspect.iscoroutinefunction(original) else next_event


def wait_for_bedrocks_bill(original: Function) -> Function:
    """Read an async Bedrock stream's bill, which comes one event after CrewAI stops reading."""

    async def reading_one_more(events: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for event in events:
            bill = None
            if "messageStop" in event:
                with suppress(Exception):
                    bill = await asyncio.wait_for(anext(events), _LONGEST_WAIT_FOR_BILL_S)
            yield event
            if bill:
                yield bill

    def iterate(stream: object) -> Any:
        call = calls.active()
        is_crewais = call and call.native and stream in watched
        return reading_one_more(original(stream)) if is_crewais else original(stream)

    return iterate

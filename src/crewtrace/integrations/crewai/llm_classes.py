"""Wraps `call` and `acall` of LLM classes, so that each is a model call."""

from __future__ import annotations

import inspect
from contextlib import suppress
from contextvars import Token
from typing import Any

from crewtrace.integrations import patches
from crewtrace.integrations.crewai.interception import model_method
from crewtrace.integrations.llm_clients import calls, usage
from crewtrace.integrations.llm_clients.answers import Completion, get
from crewtrace.integrations.llm_clients.calls import LlmInvocation
from crewtrace.integrations.patches import Function
from crewtrace.tracing import context, spans
from crewtrace.tracing.faults import swallow

Begun = tuple[LlmInvocation, Token[Any]] | None  # None after a fault of ours

_custom_calls: dict[LlmInvocation, tuple[Any, bool]] = {}  # its prompt, and whether it is async


def watch_call(original: Function) -> Function:
    def call(llm: object, /, *args: Any, **kwargs: Any) -> Any:
        begun = _begin(llm, args[0] if args else kwargs.get("messages", ()), original)
        return _through(begun, original, (llm, *args), kwargs)

    async def acall(llm: object, /, *args: Any, **kwargs: Any) -> Any:
        begun = _begin(llm, args[0] if args else kwargs.get("messages", ()), original)
        try:
            result = await model_method(original)(llm, *args, **kwargs)
        except BaseException as error:
            _finish(begun, None, error)
            raise
        _finish(begun, result, None)
        return result

    return acall if inspect.iscoroutinefunction(original) else call


def watch_instructor(original: Function) -> Function:
    """Wrap CrewAI's converter, which asks for structured output without going through `call`."""

    def ask(instructor: Any, *args: Any, **kwargs: Any) -> Any:
        if calls.active():
            return original(instructor, *args, **kwargs)
        llm, prompt = getattr(instructor, "llm", None), getattr(instructor, "content", None)
        return _through(_begin(llm, prompt, original), original, (instructor, *args), kwargs)

    return ask


def note_usage(original: Function) -> Function:
    def track(llm: object, usage_data: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            # A native class's own counts are never used, so only their number is kept.
            if call := calls.active():
                call.reports.append(Completion() if call.native else _reported(usage_data))
        except Exception as error:
            swallow(error, "reading reported usage")
        return original(llm, usage_data, *args, **kwargs)

    return track


def _reported(usage_data: Any) -> Completion:
    reason = get(usage_data, "finish_reason")
    return Completion(usage=usage.of_report(usage_data), finish_reasons=[reason] if reason else [])


def _through(begun: Begun, method: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        result = model_method(method)(*args, **kwargs)
    except BaseException as error:
        _finish(begun, None, error)
        raise
    _finish(begun, result, None)
    return result


def _begin(llm: object, prompt: Any, method: Function) -> Begun:
    calls.refuse_if_stopped()
    try:
        patches.settle()
        outer = calls.active()
        if outer is None and _custom_calls:
            outer = _caller_in_another_thread(llm, prompt, method)
        call = LlmInvocation(llm, prompt, outer, method)
        if not call.is_crewais:
            _custom_calls[call] = (prompt, inspect.iscoroutinefunction(method))
        return call, context.attach(call.context())
    except Exception as error:
        swallow(error, "starting a model call")
        if (span := spans.current()) and span.run:
            span.run.missed_kinds.add("llm")
        return None


def _finish(begun: Begun, result: Any, error: BaseException | None) -> None:
    if begun:
        call, token = begun
        context.reset(token)
        _custom_calls.pop(call, None)
        try:
            call.finish(result, error)
        except Exception as fault:
            swallow(fault, "ending a model call")


def _caller_in_another_thread(llm: object, prompt: Any, method: Function) -> LlmInvocation | None:
    """Find the call that handed this one to a thread, by its prompt being the same object."""
    if spans.current() or inspect.iscoroutinefunction(method):
        return None
    for call, (its_prompt, is_async) in _custom_calls.copy().items():
        # Outside a run, unrelated threads may share a constant prompt.
        is_related = is_async if call.llm is llm else call.span.run is not None
        if its_prompt is prompt and is_related:
            with suppress(KeyError):
                del _custom_calls[call]
                return call
    return None

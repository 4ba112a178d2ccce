"""Watches what decides a tool call's outcome in CrewAI: hooks, the cache and errors.

Its own MCP and delegation tools hand back a failure as if it were a result.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from crewtrace import conventions as names
from crewtrace.integrations.completion import follow, lose_track, watching
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.patches import Function, shaped_like
from crewtrace.integrations.tool_identity import underlying


def _call_outside_body() -> LiveToolCall | None:
    call = LiveToolCall.current()
    return call if call and not call.in_body else None


def watch_hooks(initialise: Function) -> Function:
    """Wrap the hook context's constructor, which CrewAI calls before and after every call."""

    def wrapper(context: Any, *args: Any, **kwargs: Any) -> None:
        initialise(context, *args, **kwargs)
        try:
            if call := _call_outside_body():
                call.tool = underlying(context.tool) or call.tool
                call.arguments.expose_to_hooks(context.tool_input)
                if isinstance(context.tool_result, str):
                    call.answer_before_hooks = context.tool_result
        except Exception as fault:
            lose_track(fault)

    return wrapper


def watch_cache(read: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        found = read(*args, **kwargs)
        with watching:
            if call := _call_outside_body():
                call.cached, call.may_be_cached = found, True
                if found is not None and call.is_guard_waiting and call.ask_guard():
                    return None
        return found

    return wrapper


def watch_error(initialise: Function) -> Function:
    def wrapper(event: Any, /, **fields: Any) -> None:
        initialise(event, **fields)
        with watching:
            call = _call_outside_body()
            if call and call.failure is None:
                error = event.error
                call.failure = error if isinstance(error, BaseException) else str(error)

    return wrapper


_DELEGATION_ERRORS = ("agent_tool_unexisting_coworker", "agent_tool_execution_error")


def watch_delegation(delegate: Function) -> Function:
    def wrapper(tool: Any, *args: Any, **kwargs: Any) -> Any:
        answer = delegate(tool, *args, **kwargs)
        with watching:
            if call := LiveToolCall.current():
                call.span.set({names.TOOL_DELEGATION: True})
                call.answer_is_failure = _is_delegation_error(tool, answer)
        return answer

    return wrapper


def _is_delegation_error(tool: Any, answer: Any) -> bool:
    prompts = getattr(tool, "i18n", None) or import_module("crewai.utilities.i18n").I18N_DEFAULT
    openings = [prompts.errors(key).partition("{")[0] for key in _DELEGATION_ERRORS]
    return isinstance(answer, str) and answer.startswith(tuple(filter(None, openings)))


def watch_mcp_attempt(run: Function) -> Function:
    """Count an MCP call as failed until the server answers: a lost connection may return text."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = LiveToolCall.current()
        if call is None:
            return run(*args, **kwargs)
        call.answer_is_failure = True
        return follow(lambda: run(*args, **kwargs), call.enter, lambda *_: None)

    return shaped_like(run, wrapper)


def watch_mcp_answer(call_tool: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        def settle(result: Any, error: BaseException | None) -> None:
            call = LiveToolCall.current()
            # Any other tool that talks to a server may well recover from the server's error.
            if call and any("mcp" in cls.__module__ for cls in type(call.tool).__mro__):
                call.answer_is_failure = error is not None or bool(result.isError)

        return follow(lambda: call_tool(*args, **kwargs), lambda _: None, settle)

    return shaped_like(call_tool, wrapper)

"""What CrewAI does around a call that decides its outcome: hooks, the cache and caught errors."""

from __future__ import annotations

from typing import Any

from crewtrace.integrations.completion import lose_track, watching
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.patches import Function
from crewtrace.integrations.tool_identity import underlying


def _call_outside_body() -> LiveToolCall | None:
    call = LiveToolCall.current()
    return call if call and not call.in_body else None


def watch_hooks(initialise: Function) -> Function:
    """CrewAI builds a context before and after each call, whether or not any hook is registered."""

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

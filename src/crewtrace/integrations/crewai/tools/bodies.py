"""Counts the executions of a tool's body, and traces tools that the user's code calls itself.

No tool object and no class of the user's is changed: only CrewAI's base classes are.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from crewai.tools import BaseTool

from crewtrace.integrations.completion import lose_track
from crewtrace.integrations.crewai.tools import arguments
from crewtrace.integrations.crewai.tools.call import LiveToolCall, body_interceptors
from crewtrace.integrations.patches import Function, Wrap, shaped_like
from crewtrace.integrations.tool_identity import underlying
from crewtrace.tracing import spans, workers

_OVERRIDABLE = frozenset({"run", "arun", "_run", "_arun"})


def counted(call: LiveToolCall, body: Function) -> Function:
    return shaped_like(body, lambda *args, **kwargs: call.execute(body, args, kwargs))


def is_tool_method(function: Function) -> bool:
    """Tell whether this is a way into a tool, which counts its own executions."""
    is_entry = getattr(function, "__name__", None) in ("run", "arun")
    return is_entry and isinstance(getattr(function, "__self__", None), BaseTool)


class _StandIn:
    """Takes a tool's place as `self` in one of CrewAI's methods, with another body."""

    def __init__(self, tool: Any, body_name: str, body: Function) -> None:
        object.__setattr__(self, "parts", (tool, body_name, body))

    def __getattribute__(self, name: str) -> Any:
        tool, body_name, body = object.__getattribute__(self, "parts")
        return body if name == body_name else getattr(tool, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "parts")[0], name, value)


Through = Callable[[LiveToolCall, Any, tuple[Any, ...], dict[str, Any]], Any]


def _traced(method: Function, through: Through) -> Function:
    """Send `method` through the call in progress, or through a new one if called directly."""

    def wrapper(tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        call, direct = None, False
        try:
            current = LiveToolCall.current()
            if current and current.is_for(tool):
                current.reach_tool()
                current.tool = current.tool or underlying(tool)
                call = None if current.in_body else current
            elif spans.current() or body_interceptors:
                call, direct = LiveToolCall(tool.name, _arguments(tool, method, args, kwargs)), True
                call.tool = underlying(tool)
            else:
                spans.note_call("tool")
        except Exception as fault:
            lose_track(fault)
        if call is None:
            return method(tool, *args, **kwargs)
        if direct:
            return call.run(functools.partial(through, call, tool, args, kwargs))
        return through(call, tool, args, kwargs)

    return shaped_like(method, wrapper)


def entry_to(body_name: str) -> Wrap:
    """Wrap one of CrewAI's ways into a tool, which calls the attribute `body_name` as the body."""
    return functools.partial(_watch_entry, body_name=body_name)


def _watch_entry(entry: Function, body_name: str) -> Function:
    def through(
        call: LiveToolCall, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if call.objection:  # CrewAI is trying again, and would run the validators again
            raise copy.copy(call.objection)
        try:
            if call.is_guard_waiting:
                call.if_blocked += map(_usage_restorer, (tool, underlying(tool)))
            body = getattr(tool, body_name)
            if not _is_placeholder(body):
                tool = _StandIn(tool, body_name, counted(call, body))
        except Exception as fault:
            lose_track(fault)
        return entry(tool, *args, **kwargs)

    return _traced(entry, through)


def _usage_restorer(tool: Any) -> Callable[[], None]:
    """Return a function that undoes CrewAI's count of a use, since a blocked call is none."""
    return functools.partial(setattr, tool, "current_usage_count", tool.current_usage_count)


def watch_overrides(get_attribute: Function) -> Function:
    """Wrap attribute lookup to reach every subclass's methods. `super()` goes round this."""

    def wrapper(tool: Any, name: str) -> Any:
        if name not in _OVERRIDABLE:
            return get_attribute(tool, name)
        return _watched(get_attribute(tool, name), tool, name)

    return wrapper


def _watched(found: Any, tool: Any, name: str) -> Any:
    try:
        is_own_method = isinstance(found, MethodType) and found.__self__ is tool
        if is_own_method and (
            spans.open_runs or workers.ancestors or spans.current() or body_interceptors
        ):
            return MethodType(_watch_method(found.__func__, name), tool)
    except Exception as fault:
        lose_track(fault)
    return found


@functools.lru_cache(maxsize=512)
def _watch_method(method: Function, name: str) -> Function:
    def as_body(
        call: LiveToolCall, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return call.execute(MethodType(method, tool), args, kwargs)

    def as_entry(
        call: LiveToolCall, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call.in_own_run = True
        return as_body(call, tool, args, kwargs)

    is_entry = not name.startswith("_")
    if _is_placeholder(method) or (is_entry and _is_crewai_base(method)):
        return method
    return functools.wraps(method)(_traced(method, as_entry if is_entry else as_body))


def _is_crewai_base(method: Function) -> bool:
    return getattr(method, "__module__", None) == "crewai.tools.base_tool"


def _is_placeholder(body: Function) -> bool:
    """Tell whether this is the inherited `_arun`, which only says that the tool has none."""
    return _is_crewai_base(body) and body.__qualname__ == "BaseTool._arun"


def _arguments(tool: Any, method: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if getattr(method, "__name__", None) in ("invoke", "ainvoke"):
        return args[0] if args else kwargs.get("input")
    return arguments.by_name(arguments.body_of(tool), args, kwargs)

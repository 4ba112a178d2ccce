"""Traces `llm.call(available_functions=...)`, where the LLM object runs the function itself."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from crewtrace.integrations.completion import watching
from crewtrace.integrations.crewai.tools.bodies import counted, is_tool_method
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.missed_calls import MissedCallDetector
from crewtrace.integrations.patches import Function, in_place_of, shaped_like
from crewtrace.integrations.tool_identity import tool_name, underlying
from crewtrace.tracing import spans

# CrewAI's planner reads its structured answer through a function. It is none of the agent's tools.
_PLANNER_MODULE = "crewai.utilities.reasoning_handler"

Request = tuple[str | None, str, Any]  # call id, key in `available_functions`, arguments


def watch_native(handle: Function) -> Function:
    return _watch(handle, _native_request)


def watch_litellm(handle: Function) -> Function:
    return _watch(handle, _litellm_request)


def _native_request(given: dict[str, Any]) -> Request | None:
    return None, given["function_name"], given["function_args"]


def _litellm_request(given: dict[str, Any]) -> Request | None:
    if not given["tool_calls"]:
        return None
    first = given["tool_calls"][0]
    name = tool_name(first.function.name)
    return getattr(first, "id", None), name, first.function.arguments


def _watch(handle: Function, read_request: Callable[[dict[str, Any]], Request | None]) -> Function:
    signature = inspect.signature(handle)

    def opened(bound: inspect.BoundArguments) -> LiveToolCall | None:
        functions = bound.arguments.get("available_functions")
        if not functions or not (request := read_request(bound.arguments)):
            return None
        call_id, name, arguments = request
        function = functions.get(name)
        if getattr(function, "__module__", None) == _PLANNER_MODULE:
            if (span := spans.current()) and span.run:
                MissedCallDetector.of(span.run).saw_call(tool_name(name), call_id)
            return None
        call = LiveToolCall(name, arguments, call_id=call_id)
        if is_tool_method(function):
            call.tool = underlying(function.__self__)
        elif function is not None:
            call.function = function
            bound.arguments["available_functions"] = {**functions, name: _checked(call, function)}
        return call

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        bound, call = signature.bind(*args, **kwargs), None
        with watching:
            call = opened(bound)
        if call is None:
            return handle(*args, **kwargs)
        if objection := call.ask_guard():
            call.finish(str(objection), None)
            return in_place_of(handle, lambda: str(objection))()

        def answer() -> Any:
            result = handle(*bound.args, **bound.kwargs)  # which swallows a block at the body
            return str(call.objection) if call.objection else result

        async def answer_later() -> Any:
            result = await handle(*bound.args, **bound.kwargs)
            return str(call.objection) if call.objection else result

        return call.run(answer_later if inspect.iscoroutinefunction(handle) else answer)

    return shaped_like(handle, wrapper)


def _checked(call: LiveToolCall, function: Function) -> Function:
    """Count a plain function's executions, but not a call whose arguments do not fit it."""

    def wrapper(**arguments: Any) -> Any:
        return (counted(call, function) if _fits(function, arguments) else function)(**arguments)

    return wrapper


def _fits(function: Function, arguments: dict[str, Any]) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(**arguments)
    except TypeError:
        return False
    except ValueError:  # a built-in with no signature
        pass
    return True

"""`llm.call(available_functions=...)`, where the LLM object runs the function itself."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from crewtrace.capture.patches import Function
from crewtrace.capture.tools.bodies import counted, is_tool_method
from crewtrace.capture.tools.call import ToolCall, tool_name, underlying
from crewtrace.capture.tools.following import watching
from crewtrace.capture.tools.seams import Seams

# CrewAI's planner reads its structured answer through a function. It is none of the agent's tools.
_PLANNER_MODULE = "crewai.utilities.reasoning_handler"

Request = tuple[str | None, str, Any]  # call id, key in `available_functions`, arguments


def install(seams: Seams) -> None:
    for path, name, read in (
        ("crewai.llms.base_llm:BaseLLM", "_handle_tool_execution", _native_request),
        ("crewai.llm:LLM", "_handle_tool_call", _litellm_request),
    ):
        seams.wrap(path, name, functools.partial(_watch, read_request=read))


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

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = None
        with watching:
            bound = signature.bind(*args, **kwargs)
            functions = bound.arguments.get("available_functions")
            if functions and (request := read_request(bound.arguments)):
                call_id, name, arguments = request
                function = functions.get(name)
                if getattr(function, "__module__", None) != _PLANNER_MODULE:
                    call = ToolCall(name, arguments, call_id=call_id)
                    if is_tool_method(function):
                        call.tool = underlying(function.__self__)
                    elif function is not None:
                        watched = {**functions, name: _checked(call, function)}
                        bound.arguments["available_functions"] = watched
                        args, kwargs = bound.args, bound.kwargs
        if call is None:
            return handle(*args, **kwargs)
        if objection := call.ask_guard():
            call.finish(str(objection), None)
            return str(objection)
        return call.run(lambda: handle(*args, **kwargs))

    return wrapper


def _checked(call: ToolCall, function: Function) -> Function:
    """A plain function has no schema, and arguments that do not fit it never reach its body."""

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

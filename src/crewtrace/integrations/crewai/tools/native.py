"""Traces the calls that the model makes through its provider's function calling."""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial
from typing import Any

from crewtrace.integrations import steps
from crewtrace.integrations.completion import Undo, follow, lose_track, reset_later, watching
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.patches import Function

_NOT_RUN = "CrewAI ended the step without running this call."

Request = tuple[str, str, Any]  # call id, tool name, arguments

# The rest of a batch that CrewAI runs in turn. It may stop early, and says nothing if it does.
_waiting: ContextVar[list[Any] | None] = ContextVar("crewtrace.waiting_calls", default=None)


def watch_call(execute: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = None
        try:
            request: Request | None
            if "func_name" in kwargs:
                request = kwargs["call_id"], kwargs["func_name"], kwargs["func_args"]
            else:
                request = _request_in(kwargs.get("tool_call") or args[-1])
            if waiting := _waiting.get():
                del waiting[:1]
            call = _open(request) if request else None
        except Exception as fault:
            lose_track(fault)
        if call is None:
            return execute(*args, **kwargs)

        def settle(result: Any, error: BaseException | None) -> None:
            fields = {} if result is None else result if isinstance(result, dict) else vars(result)
            if call.objection and fields:
                _answer_with(str(call.objection), fields)
            call.finish(fields.get("result"), error)
            is_final = getattr(fields.get("original_tool"), "result_as_answer", False)
            if error is not None or (is_final and not fields.get("tool_failure")):
                _skip_waiting()

        return follow(partial(execute, *args, **kwargs), call.enter, settle)

    return wrapper


def _answer_with(objection: str, fields: dict[str, Any]) -> None:
    """Put the guard's objection in place of CrewAI's words, and never as the final answer."""
    fields |= {"result": objection, "from_cache": False}
    if "tool_message" in fields:
        fields["tool_message"]["content"], fields["result_as_answer"] = objection, False
    else:
        fields["original_tool"] = None


def note_batch(should_parallelize: Function) -> Function:
    """Wrap the check that the Flow executor makes first, to learn the calls of its batch.

    Its loop is a Flow method, so that is left alone. The batch holds only calls that CrewAI can
    read.
    """

    def wrapper(executor: Any, *args: Any, **kwargs: Any) -> Any:
        parallel = should_parallelize(executor, *args, **kwargs)
        try:
            _waiting.set(None if parallel else list(_batch(args, kwargs)))
        except Exception as fault:
            lose_track(fault)
        return parallel

    return wrapper


def watch_batch(execute_all: Function) -> Function:
    def wrapper(executor: Any, *args: Any, **kwargs: Any) -> Any:
        def enter(undo: Undo) -> None:
            waiting = list(filter(_request_in, _batch(args, kwargs)))
            reset_later(undo, _waiting.set(waiting))
            undo.append(partial(leave, waiting, len(waiting)))

        def leave(waiting: list[Any], asked: int) -> None:
            with watching:
                if len(waiting) < asked:  # otherwise they ran in threads with no context
                    _skip_waiting()

        return follow(lambda: execute_all(executor, *args, **kwargs), enter, lambda *_: None)

    return wrapper


def _request_in(tool_call: Any) -> Request | None:
    from crewai.utilities.agent_utils import extract_tool_call_info

    return extract_tool_call_info(tool_call)


def _batch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs["tool_calls"]


def _skip_waiting() -> None:
    waiting = _waiting.get()
    while waiting:
        if request := _request_in(waiting.pop(0)):
            _open(request).skip(_NOT_RUN)


def _open(request: Request) -> LiveToolCall:
    call_id, name, arguments = request
    return LiveToolCall(name, arguments, call_id=call_id, parent=steps.parent_of_tool_call())

"""Traces the calls that the model writes as text: `Action:` and `Action Input:`."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from crewtrace.integrations import steps
from crewtrace.integrations.completion import Undo, follow, reset_later, watching
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.patches import Function, shaped_like


class _Action:
    """A ReAct action. Its span opens after parsing, which may correct the name and arguments."""

    undo: Undo

    def __init__(self, action: Any) -> None:
        self._name, self._input = action.tool, action.tool_input
        self._parent = steps.parent_of_tool_call()
        self._call: LiveToolCall | None = None

    def enter(self, undo: Undo) -> None:
        self.undo = undo
        reset_later(undo, _unparsed.set(self))

    def parsed(self, calling: Any) -> None:
        if hasattr(calling, "tool_name"):
            arguments = calling.arguments or {}
            self._call = LiveToolCall(
                calling.tool_name or self._name, arguments, parent=self._parent, asked_as=self._name
            )
            self._call.arguments.expose_to_hooks(arguments)
            self._call.enter(self.undo)

    def settle(self, result: Any, error: BaseException | None) -> None:
        call = self._call or LiveToolCall(self._name, self._input, parent=self._parent)
        if call.objection and result is not None:
            result.result, result.result_as_answer = str(call.objection), False
        call.finish(getattr(result, "result", None), error)


_unparsed: ContextVar[_Action | None] = ContextVar("crewtrace.unparsed_action", default=None)


def watch_action(execute: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        action = None
        with watching:
            action = _Action(args[0] if args else kwargs["agent_action"])
        if action is None:
            return execute(*args, **kwargs)
        return follow(lambda: execute(*args, **kwargs), action.enter, action.settle)

    return shaped_like(execute, wrapper)


def watch_parsing(parse: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        calling = parse(*args, **kwargs)
        with watching:
            if action := _unparsed.get():
                _unparsed.set(None)
                action.parsed(calling)
        return calling

    return wrapper


def note_reminder(remember_format: Function) -> Function:
    """Note the list of tools that CrewAI adds to every third result. It is prompt, not result."""

    def wrapper(usage: Any, result: Any) -> Any:
        extended = remember_format(usage, result)
        with watching:
            if call := LiveToolCall.current():
                call.format_reminder = extended.removeprefix(str(result))
        return extended

    return wrapper

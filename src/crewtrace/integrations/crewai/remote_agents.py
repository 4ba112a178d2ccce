"""Traces an agent that hands work to remote agents over A2A.

Such an agent asks its model, sends a message, and asks its model again. All of that is one attempt
at its task, and each message is a delegation: a tool call to be guarded, mocked and replayed.
"""

from __future__ import annotations

import inspect
from typing import Any

from pydantic import BaseModel

from crewtrace.errors import ToolBlocked
from crewtrace.integrations.call_scopes import CallScope
from crewtrace.integrations.completion import watching
from crewtrace.integrations.crewai import agents
from crewtrace.integrations.crewai.call_spans import CallSpan, current_call_span
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.patches import Function
from crewtrace.integrations.tool_identity import Identity, shown_address

TOOL = "delegate_to_remote_agent"
_ANSWERED = ("completed", "input-required")


class RemoteAnswer(BaseModel):
    """A remote agent's answer, in a form that a recording can keep."""

    status: str
    result: str | None = None
    error: str | None = None
    history: list[Any] = []
    agent_card: dict[str, Any] | None = None
    a2a_agent_name: str | None = None


def attempt(self: Any, task: Any, context: Any = None, **_: Any) -> CallScope | None:
    return agents.attempt(self, task, context)


def kickoff(self: Any, messages: Any, **_: Any) -> CallSpan | None:
    return agents.kickoff(self, messages)


def watch_delegation(delegate: Function) -> Function:
    def ask(**asked: Any) -> RemoteAnswer:
        return _answer(delegate(**asked))

    async def ask_async(**asked: Any) -> RemoteAnswer:
        return _answer(await delegate(**asked))

    def wrapper(*args: Any, **asked: Any) -> Any:
        if args or (call := _open(asked)) is None:
            return delegate(*args, **asked)
        try:
            answer = call.execute(ask, (), asked)
        except ToolBlocked as objection:
            answer = RemoteAnswer(status="rejected", error=str(objection))
        except BaseException as error:
            call.finish(None, error)
            raise
        return _settled(call, answer)

    async def wrapper_async(*args: Any, **asked: Any) -> Any:
        if args or (call := _open(asked)) is None:
            return await delegate(*args, **asked)
        try:
            answer = await call.execute(ask_async, (), asked)
        except ToolBlocked as objection:
            answer = RemoteAnswer(status="rejected", error=str(objection))
        except BaseException as error:
            call.finish(None, error)
            raise
        return _settled(call, answer)

    return wrapper_async if inspect.iscoroutinefunction(delegate) else wrapper


def _open(asked: dict[str, Any]) -> LiveToolCall | None:
    with watching:
        if work := current_call_span():
            work.span.notes.pop("attempted", None)  # the answer that follows is no retry
        server = shown_address(asked["endpoint"])
        arguments = {"agent": server, "message": asked["task_description"]}
        return LiveToolCall(TOOL, arguments, identity=Identity(TOOL, server, is_remote_agent=True))
    return None


def _answer(result: dict[str, Any]) -> RemoteAnswer:
    return RemoteAnswer.model_construct(**result)


def _settled(call: LiveToolCall, answer: Any) -> dict[str, Any]:
    """End the call, and give CrewAI the result that it expects."""
    from a2a.types import Message, Part, Role, TaskState, TextPart

    if not isinstance(answer, RemoteAnswer):  # a mock's
        part = Part(root=TextPart(text=str(answer)))
        said = Message(role=Role.agent, message_id="mocked", parts=[part])
        answer = RemoteAnswer(status="completed", result=str(answer), history=[said])
    status = TaskState(answer.status)
    with watching:
        if status.value not in _ANSWERED and not call.objection:
            call.failure = answer.error or f"The remote agent's task is {status.value}."
        call.finish(answer.result or answer.error, None)
    given = {name: getattr(answer, name) for name in answer.model_fields_set}
    history = [Message.model_validate(message) for message in answer.history]
    return {k: v for k, v in given.items() if v is not None} | {
        "status": status,
        "history": history,
    }

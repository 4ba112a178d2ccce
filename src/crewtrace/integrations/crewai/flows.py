"""Traces Flows and their methods. The Flows that CrewAI runs for itself get none."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from functools import lru_cache, wraps
from typing import Any

from crewtrace import conventions as names
from crewtrace.integrations.call_scopes import Opener, scoped
from crewtrace.integrations.crewai import definition, pauses
from crewtrace.integrations.crewai.call_spans import CallSpan, current_call_span, output_of
from crewtrace.integrations.crewai.kickoff import Kickoff, hands_over, restored
from crewtrace.integrations.patches import Function, Wrap
from crewtrace.tracing import labels, values
from crewtrace.tracing.continuation import Continuation
from crewtrace.tracing.faults import shielded

_INTERNAL_MODULES = (
    *("crewai.agents.agent_executor", "crewai.experimental.agent_executor"),
    "crewai.memory.",
)


def in_users_flows(opener: Opener) -> Wrap:
    """Open the scope only in the user's own Flows."""
    return lambda original: _UsersOnly(original, wraps(original)(scoped(opener)(original)))


class _UsersOnly:
    """A method that CrewAI's own Flows get unwrapped.

    An agent's loop is a Flow that recurses at every turn. A wrapper's frames would make a long
    loop pass Python's recursion limit sooner.
    """

    def __init__(self, original: Function, traced: Function) -> None:
        self._original, self._traced = original, traced

    def __get__(self, flow: object, cls: type) -> Any:
        return (self._original if _is_internal(cls) else self._traced).__get__(flow, cls)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._traced(*args, **kwargs)


class _FlowRun(Kickoff):
    def __init__(self, flow: Any, inputs: Any, continues: Continuation | None = None) -> None:
        super().__init__("flow", _name_of(flow), flow, inputs, definition.of_flow, continues)
        self.paused_at: Any = None

    def attributes_of(self, result: Any) -> Mapping[str, Any]:
        return {names.PAUSED: True} if _is_pause(result) else super().attributes_of(result)

    def close(self, result: Any, error: BaseException | None) -> None:
        with shielded("reading a Flow's state"):
            self.span.set({names.FLOW_STATE: self.owner._state})
        super().close(result, error)


class _Resumed(_FlowRun):
    def __init__(self, flow: Any, feedback: str) -> None:
        pending = getattr(flow, "pending_feedback", None)  # without it, CrewAI refuses to resume
        super().__init__(flow, {"feedback": feedback}, pauses.find(pending) if pending else None)
        self.paused_at = self._pending = pending

    def close(self, result: Any, error: BaseException | None) -> None:
        super().close(result, error)
        is_still_pending = _is_pause(result) or self.owner.pending_feedback is not None
        if self._pending and not is_still_pending:
            pauses.forget(self.span, self._pending)


class _Method(CallSpan):
    def attributes_of(self, result: Any) -> Mapping[str, Any]:
        value = result[0] if isinstance(result, tuple) else result  # (value, id of the event)
        attributes = {names.OUTPUT: output_of(value)}
        if value is not None and _is_router(self.owner, self.span.subject):
            attributes[names.ROUTE] = str(value.value if isinstance(value, Enum) else value)
        return attributes

    def close(self, result: Any, error: BaseException | None) -> None:
        if _is_pause(error):
            self.span.set({names.PAUSED: True})
            self.end(None)
            pending: Any = error
            pauses.note(self.span, pending.context)  # before anyone can resume it
        else:
            super().close(result, error)


def kickoff(
    flow: Any,
    inputs: Any = None,
    input_files: Any = None,
    from_checkpoint: Any = None,
    *_: Any,
    **__: Any,
) -> CallSpan | None:
    if _is_internal(flow.__class__) or hands_over(flow, from_checkpoint):
        return None
    if (message := getattr(flow, "_pending_user_message", None)) is not None:
        return _turn(flow, inputs or {}, message)
    return _FlowRun(flow, inputs)


def _turn(flow: Any, inputs: Mapping[str, Any], message: object) -> _FlowRun:
    """Open a turn of a conversation. CrewAI gives the session as `id`, and the message apart."""
    given, continues = labels.current(), restored.get(flow)
    # The same message is the same case, whichever session it comes in.
    case = labels.case() or values.case_digest(_name_of(flow), {"message": message})
    session = given.session or str(inputs.get("id") or "")
    with labels.taken_up(replace(given, case=given.case if continues else case, session=session)):
        return _FlowRun(flow, {**inputs, "message": message})


def resume(flow: Any, feedback: str = "", *_: Any, **__: Any) -> CallSpan | None:
    work = current_call_span()
    if isinstance(work, _FlowRun) and work.owner is flow:
        return None
    return _Resumed(flow, feedback)


def listeners(flow: Any, trigger_method: str, *_: Any, **__: Any) -> None:
    """Record the paused method, which a resumed Flow finishes without running it."""
    work = current_call_span()
    if isinstance(work, _FlowRun) and work.owner is flow and work.paused_at:
        paused, work.paused_at = work.paused_at, None
        route = str(trigger_method) if paused.emit else None
        CallSpan("method", paused.method_name, {names.ROUTE: route}).close(
            paused.method_output, None
        )


def method(flow: Any, name: str, _body: Any, /, *args: Any, **kwargs: Any) -> CallSpan:
    given = {str(position): value for position, value in enumerate(args)} | kwargs
    inputs = {key: output_of(value) for key, value in given.items()}
    return _Method("method", str(name), {names.INPUTS: inputs or None}, owner=flow)


def _name_of(flow: Any) -> str:
    declared = getattr(flow, "_definition", None)
    return str(flow.name or getattr(declared, "name", None) or type(flow).__name__)


@lru_cache(maxsize=64)
def _is_internal(cls: type) -> bool:
    return any(
        vars(base).get("is_crewai_internal") or base.__module__.startswith(_INTERNAL_MODULES)
        for base in cls.__mro__
    )


def _is_router(flow: Any, name: str) -> bool:
    return bool(flow._is_router(name)) if hasattr(flow, "_is_router") else name in flow._routers


def _is_pause(value: object) -> bool:
    from crewai.flow.async_feedback.types import HumanFeedbackPending

    return isinstance(value, HumanFeedbackPending)

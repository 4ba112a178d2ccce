"""Traces agents: a span for each attempt at a task, and one for a kickoff with no crew."""

from __future__ import annotations

import asyncio
import sys
from typing import Any

from crewtrace import conventions as names
from crewtrace.integrations.call_scopes import CallScope
from crewtrace.integrations.crewai import definition
from crewtrace.integrations.crewai.call_spans import CallSpan, current_call_span
from crewtrace.integrations.crewai.kickoff import Kickoff, hands_over
from crewtrace.tracing import spans


def role_of(agent: Any) -> str:
    return str(agent.role).strip()


def attempt(agent: Any, task: Any, context: Any = None, *_: Any, **__: Any) -> CallScope | None:
    inputs = {"task": task.description} | ({"context": context} if context else {})
    work = current_call_span()
    outer = spans.current()
    if outer is None or outer.run is None:
        return Kickoff("agent", role_of(agent), agent, inputs, definition.of_agent)
    if outer.run.stop:  # CrewAI retries, but nothing is attempted
        refused = CallScope()
        refused.guarded = outer
        return refused

    attributes: dict[str, Any] = {names.INPUTS: inputs}
    parent = None
    failure = sys.exc_info()[1]
    if work and work.owner is agent:
        # CrewAI retries by calling this method again from the handler of the failure.
        if failure is None or failure is work.span.notes.get("handling"):
            return None  # one of the agent's methods is calling another
        attributes[names.RETRY] = True
        if not isinstance(work, Kickoff):
            parent = work.span.parent
            work.end(failure)
    elif work and work.owner is task:
        attributes[names.RETRY] = work.span.notes.get("attempted")  # a guardrail said no
        work.span.notes["attempted"] = True
    begun = CallSpan("agent", role_of(agent), attributes, owner=agent, parent=parent)
    begun.span.notes["handling"] = failure
    return begun


def kickoff(
    agent: Any,
    messages: Any,
    response_format: Any = None,
    input_files: Any = None,
    from_checkpoint: Any = None,
    *_: Any,
    **__: Any,
) -> CallSpan | None:
    if hands_over(agent, from_checkpoint):
        return None
    return Kickoff("agent", role_of(agent), agent, {"messages": messages}, definition.of_agent)


def kickoff_unless_deferred(*args: Any, **kwargs: Any) -> CallSpan | None:
    """Trace `Agent.kickoff`, except in an event loop, where it only returns a coroutine."""
    return None if asyncio._get_running_loop() else kickoff(*args, **kwargs)


def answer(agent: Any, *_: Any, **__: Any) -> CallSpan | None:
    """Trace an answer that a guardrail forces. The first answer is the kickoff's own span."""
    work = current_call_span()
    if work is None or work.owner is not agent:
        return None
    if isinstance(work, Kickoff) and not work.span.notes.get("attempted"):
        work.span.notes["attempted"] = True
        return None
    return CallSpan("agent", role_of(agent), {names.RETRY: True}, owner=agent)

"""Traces tasks: those that ran, and conditional ones that did not."""

from __future__ import annotations

from typing import Any

from crewtrace import conventions as names
from crewtrace.integrations.crewai import agents, definition
from crewtrace.integrations.crewai.call_spans import CallSpan, current_call_span
from crewtrace.integrations.crewai.crews import PLANNING
from crewtrace.integrations.crewai.kickoff import Kickoff
from crewtrace.tracing import spans


def execute(
    task: Any, agent: Any = None, context: Any = None, *_: Any, **__: Any
) -> CallSpan | None:
    work = current_call_span()
    if work and (work.span.kind, work.span.subject) == ("other", PLANNING):
        return None  # the planner's own task is none of the crew's
    agent = agent or task.agent
    inputs = {"description": task.description, "expected_output": task.expected_output}
    attributes = {
        names.INPUTS: inputs | ({"context": context} if context else {}),
        names.AGENT_NAME: agent and agents.role_of(agent),
    }
    return CallSpan("task", _name(task), attributes, owner=task)


def skipped(task: Any, *_: Any, **__: Any) -> None:
    if spans.current():
        CallSpan("task", _name(task), {names.SKIPPED: True}).end(None)


def _name(task: Any) -> str:
    """Name a task. An unnamed one takes its key in the definition, which no input has changed."""
    crew = current_call_span()
    if not task.name and isinstance(crew, Kickoff) and crew.span.kind == "crew":
        for name, declared in zip(crew.definition.get("tasks", ()), crew.owner.tasks, strict=False):
            if declared is task:
                return str(name)
    return definition.task_name(task)

"""Opens a span around one call of CrewAI's, and records what that call gave."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from crewai.crews.crew_output import CrewOutput
from crewai.lite_agent_output import LiteAgentOutput
from crewai.tasks.task_output import TaskOutput

from crewtrace import conventions as names
from crewtrace.conventions import Kind
from crewtrace.integrations import steps
from crewtrace.integrations.call_scopes import CallScope
from crewtrace.tracing import spans
from crewtrace.tracing.faults import shielded
from crewtrace.tracing.spans import LiveSpan

Failure = BaseException | str | None
_STOPPABLE = ("crew", "flow", "method", "task", "agent")


class CallSpan(CallScope):
    """The span around one call. `owner` is the CrewAI object that is at work."""

    def __init__(
        self,
        kind: Kind,
        subject: str,
        attributes: Mapping[str, Any] | None = None,
        *,
        owner: Any = None,
        parent: LiveSpan | None = None,
    ) -> None:
        if loop := steps.current_loop():
            loop.end_step()  # the agent has turned to something else
        self.owner = owner
        self.span = spans.start(kind, subject, attributes, parent=parent)
        self.span.notes["work"] = self
        self.context = self.span.context()
        if self.span.run and self.span.run.guards and kind in _STOPPABLE:
            self.guarded = self.span
        self._open: dict[CallSpan, None] = {}
        self._enclosing = _enclosing(self.span)
        if self._enclosing:
            self._enclosing._open[self] = None

    def attributes_of(self, result: Any) -> Mapping[str, Any]:
        """Return the attributes to add when the call has returned `result`."""
        return {names.OUTPUT: output_of(result)}

    def close(self, result: Any, error: BaseException | None) -> None:
        if error is None and not self.span.ended:
            with shielded("reading a result"):
                self.span.set(self.attributes_of(result))
        self.end(error)

    def end(self, error: Failure) -> None:
        if error is not None:
            # Work on other threads is abandoned now, and may die with the process.
            for inner in list(self._open):
                if inner.span.kind != "memory":  # CrewAI waits for its saves at exit
                    inner.end(error)
        if loop := self.span.notes.pop("loop", None):
            loop.end_step(error)
        if self._enclosing:
            self._enclosing._open.pop(self, None)
        self.span.end(error)
        self.span.notes.pop("work", None)


def current_call_span() -> CallSpan | None:
    """Return the work whose span is current, unless that has ended."""
    span = spans.current()
    work: CallSpan | None = span.notes.get("work") if span else None
    return work


def _enclosing(span: LiveSpan) -> CallSpan | None:
    outer = span.parent
    while outer and "work" not in outer.notes:
        outer = outer.parent
    work: CallSpan | None = outer.notes.get("work") if outer else None
    return work


def output_of(result: Any) -> Any:
    if not isinstance(result, CrewOutput | TaskOutput | LiteAgentOutput):
        return result
    for structured in (result.pydantic, getattr(result, "json_dict", None)):
        if structured is not None:
            return structured
    return result.raw

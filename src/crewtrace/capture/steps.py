"""Steps: one turn of an agent's loop, which is a model call and the tools that it asked for."""

from __future__ import annotations

from crewtrace.recording import spans
from crewtrace.recording.spans import LiveSpan


def parent_of_model_call() -> LiveSpan | None:
    """Called as a model call starts: a new step if an agent's loop is asking, else None."""
    return None


def model_answered(call: LiveSpan, text: str | None, reasoning: str | None) -> None:
    """Gives the call's step its thought: the model's reasoning, or the text beside its action."""


def parent_of_tool_call() -> LiveSpan | None:
    """Called as a tool call starts: the step that asked for it, or None for the current span."""
    return None

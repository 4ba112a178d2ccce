"""Runs real crews without a model, without their tools, or a task at a time."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crewtrace.testing.cassettes.player import replaying
    from crewtrace.testing.cassettes.recorder import recording
    from crewtrace.testing.isolation import only_tasks
    from crewtrace.testing.mocks import mocked_tools, run_tool
    from crewtrace.testing.script import Prompt, Reply, ScriptError, ToolCall
    from crewtrace.testing.scripted_llm import ScriptedLLM

__all__ = [
    "Prompt",
    "Reply",
    "ScriptError",
    "ScriptedLLM",
    "ToolCall",
    "mocked_tools",
    "only_tasks",
    "recording",
    "replaying",
    "run_tool",
]

# Imported on first use, since CrewAI takes seconds.
_HOMES = {
    **dict.fromkeys(("Prompt", "Reply", "ScriptError", "ToolCall"), "script"),
    "ScriptedLLM": "scripted_llm",
    "mocked_tools": "mocks",
    "only_tasks": "isolation",
    "recording": "cassettes.recorder",
    "replaying": "cassettes.player",
    "run_tool": "mocks",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module '{__name__}' has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

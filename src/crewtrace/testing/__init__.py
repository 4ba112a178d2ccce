"""Run real crews without a model."""

from crewtrace.testing.script import Prompt, Reply, ScriptError, ToolCall
from crewtrace.testing.scripted_llm import ScriptedLLM

__all__ = ["Prompt", "Reply", "ScriptError", "ScriptedLLM", "ToolCall"]

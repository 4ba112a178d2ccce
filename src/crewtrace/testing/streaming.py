"""Streams an answer that is already known, for a model that is set to stream."""

from __future__ import annotations

import json
import re
from typing import Any

from crewtrace.integrations.llm_clients import messages

_WORDS = re.compile(r"\S+\s*|\s+")


def stream(llm: Any, result: Any, caller: dict[str, Any], beside_tools: str = "") -> None:
    """Emit text a word at a time, and each tool call whole. `caller` has the task and the agent."""
    from crewai.events.types.llm_events import LLMCallType

    is_streaming = getattr(llm, "_effective_stream", lambda: getattr(llm, "stream", False))
    if not is_streaming():
        return
    answer = messages.answer_from(result)
    for word in _WORDS.findall(beside_tools if answer.tools else answer.text):
        llm._emit_stream_chunk_event(word, call_type=LLMCallType.LLM_CALL, **caller)
    for index, tool in enumerate(answer.tools):
        text = tool.arguments if isinstance(tool.arguments, str) else json.dumps(tool.arguments)
        function = {"name": tool.name, "arguments": text}
        call = {"id": tool.id, "type": "function", "index": index, "function": function}
        llm._emit_stream_chunk_event(
            text, tool_call=call, call_type=LLMCallType.TOOL_CALL, **caller
        )

"""Defines a CrewAI model that answers from a script."""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Callable
from typing import Any

from crewai.events.types.llm_events import LLMCallType
from crewai.llms.base_llm import BaseLLM, llm_call_context
from pydantic import BaseModel

from crewtrace.testing.script import Answer, Prompt, Reply, Script, ScriptError, answerer, as_reply
from crewtrace.testing.streaming import stream

_CHARACTERS_PER_TOKEN = 4
_CONTEXT_WINDOW = 1_000_000
_EVENTS_CARRY_USAGE = "usage" in inspect.signature(BaseLLM._emit_call_completed_event).parameters


class ScriptedLLM(BaseLLM):
    """A scripted model to give an agent as `llm=`. It needs no key and opens no connection.

    `script` is one of:
    - a list of answers, given in order;
    - a dict from a phrase to the answer (or list of answers) for prompts that contain it,
      where the first phrase found wins;
    - a function from a `Prompt` to an answer;
    - one text, for every prompt.

    An answer is text, a `ToolCall`, a dict or Pydantic model (structured output), an exception
    to raise, or a `Reply`. With `native_tools=False` tools are called in ReAct text.
    """

    stream: bool | None = None
    _answer: Callable[[Prompt], Answer]
    _native_tools: bool

    def __init__(self, script: Script, *, model: str = "scripted", native_tools: bool = True):
        super().__init__(model=model)
        self._answer = answerer(script)
        self._native_tools = native_tools

    def supports_function_calling(self) -> bool:
        return self._native_tools

    def get_context_window_size(self) -> int:
        return _CONTEXT_WINDOW

    def get_input_tokens_count(
        self, messages: Any, tools: Any = None, response_model: Any = None
    ) -> int:
        return _tokens([messages, tools or []])

    def call(
        self,
        messages: Any,
        tools: Any = None,
        callbacks: Any = None,
        available_functions: dict[str, Any] | None = None,
        from_task: Any = None,
        from_agent: Any = None,
        response_model: type[BaseModel] | None = None,
    ) -> Any:
        caller = {"from_task": from_task, "from_agent": from_agent}
        return self._call(messages, tools, available_functions, response_model, caller)

    async def acall(
        self,
        messages: Any,
        tools: Any = None,
        callbacks: Any = None,
        available_functions: dict[str, Any] | None = None,
        from_task: Any = None,
        from_agent: Any = None,
        response_model: type[BaseModel] | None = None,
    ) -> Any:
        caller = {"from_task": from_task, "from_agent": from_agent}
        return self._call(messages, tools, available_functions, response_model, caller)

    def _call(
        self,
        messages: Any,
        tools: Any,
        functions: dict[str, Any] | None,
        response_model: type[BaseModel] | None,
        caller: dict[str, Any],
    ) -> Any:
        """Answer a call, with events, hooks and usage in the order of CrewAI's own providers."""
        with llm_call_context():
            self._emit_call_started_event(messages=messages, tools=tools, **caller)
            try:
                messages = self._format_messages(messages)
                if not self._invoke_before_llm_call_hooks(messages, caller["from_agent"]):
                    raise ValueError("LLM call blocked by before_llm_call hook")
                prompt = Prompt(tuple(messages))
                reply = as_reply(self._answer(prompt))
                native = bool(reply.tools) and self._native_tools and bool(tools or functions)
                response: Any = _tool_calls(reply, prompt) if native else _text(reply, prompt)
                usage = _usage(reply, self.get_input_tokens_count(messages, tools), response)
                self._track_token_usage_internal(
                    {**usage, "finish_reason": "tool_calls" if native else "stop"}
                )
                stream(self, response, caller)
                if native and functions:
                    tool = reply.tools[0]
                    arguments = dict(tool.arguments)
                    result = self._handle_tool_execution(tool.name, arguments, functions, **caller)
                    if result is not None:
                        return result
                if response_model and not reply.tools:
                    response = self._validate_structured_output(reply.text, response_model)
            except Exception as error:
                self._emit_call_failed_event(error=str(error), **caller)
                raise
            details: dict[str, Any] = {"usage": usage} if _EVENTS_CARRY_USAGE else {}
            call_type = LLMCallType.TOOL_CALL if native else LLMCallType.LLM_CALL
            self._emit_call_completed_event(
                response=response, call_type=call_type, messages=messages, **caller, **details
            )
            return self._invoke_after_llm_call_hooks(messages, response, caller["from_agent"])


def _tool_calls(reply: Reply, prompt: Prompt) -> list[dict[str, Any]]:
    return [
        {
            "id": f"call_{number}",
            "type": "function",
            "function": {"name": tool.name, "arguments": json.dumps(dict(tool.arguments))},
        }
        for number, tool in enumerate(reply.tools, start=len(prompt.tool_results) + 1)
    ]


def _text(reply: Reply, prompt: Prompt) -> str:
    """Format the reply as ReAct text, when it calls a tool or the prompt asks for that format."""
    if len(reply.tools) > 1:
        raise ScriptError(
            "The script calls several tools at once, which takes native tool calls "
            "and an agent that has tools. Give one call an answer."
        )
    if reply.tools:
        tool = reply.tools[0]
        return (
            f"Thought: {reply.thought or f'I will use {tool.name}.'}\n"
            f"Action: {tool.name}\nAction Input: {json.dumps(dict(tool.arguments))}"
        )
    formatted = "Final Answer:" in reply.text or "Action Input:" in reply.text
    if "Final Answer:" in prompt.text and not formatted:
        return f"Thought: {reply.thought or 'I can answer now.'}\nFinal Answer: {reply.text}"
    return reply.text


def _usage(reply: Reply, prompt_size: int, response: Any) -> dict[str, Any]:
    read = prompt_size if reply.input_tokens is None else reply.input_tokens
    written = _tokens(response) if reply.output_tokens is None else reply.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _tokens(content: Any) -> int:
    text = content if isinstance(content, str) else json.dumps(content, default=str)
    return math.ceil(len(text) / _CHARACTERS_PER_TOKEN)

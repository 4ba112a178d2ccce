"""Converts messages to the GenAI conventions' JSON. Images and files are named, never stored."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from pydantic import BaseModel

from crewtrace.conventions import finish_reason
from crewtrace.integrations.llm_clients.answers import Completion, ToolRequest, get

Json = dict[str, Any]


def sent(messages: Any) -> list[Json]:
    """Convert the messages that CrewAI passes to `call`, or those of a provider's request."""
    if not isinstance(messages, list | tuple):
        messages = [messages]
    return [_message({"content": m} if isinstance(m, str) else m) for m in messages]


def received(answer: Completion) -> list[Json] | None:
    parts: list[Json] = [
        {"type": kind, "content": content}
        for kind, content in (("reasoning", answer.reasoning), ("text", answer.text))
        if content
    ]
    parts += map(_tool_call, answer.tools)
    if not parts and not answer.finish_reasons:
        return None
    usual = "tool_call" if answer.tools else "stop"
    reason = finish_reason(answer.finish_reasons[0]) if answer.finish_reasons else usual
    return [{"role": "assistant", "parts": parts, "finish_reason": reason}]


def in_body(body: Any) -> Any:
    """Return the messages of a provider's request, whichever API it is for."""
    held = (get(body, key) for key in ("messages", "input", "contents", "prompt"))
    return next(filter(None, held), None)


def answer_from(result: Any) -> Completion:
    """Read what `call` returned, for classes whose exchange with the provider cannot be seen."""
    if isinstance(result, str):
        return Completion(text=result)
    if isinstance(result, list):
        return Completion(tools=[tool for tool in map(_tool_request, result) if tool.name])
    if isinstance(result, BaseModel):
        result = result.model_dump(warnings=False)
    if isinstance(result, dict):
        return Completion(
            text=json.dumps(result, ensure_ascii=False, skipkeys=True, default=_type_name)
        )
    return Completion()


def _message(message: Any) -> Json:
    field = message.get if isinstance(message, dict) else partial(get, message)
    role, content = field("role") or "user", field("content") or field("parts")
    if role in ("tool", "function"):
        return {"role": "tool", "parts": [_tool_response(field("tool_call_id"), field("content"))]}
    if content is None and (call_id := field("call_id")):  # an item of the Responses API
        if str(field("type")).endswith("_output"):
            return {"role": "tool", "parts": [_tool_response(call_id, field("output"))]}
        call = ToolRequest(call_id, field("name"), field("arguments") or field("input"))
        return {"role": "assistant", "parts": [_tool_call(call)]}
    parts = list(map(_part, filter(None, content if isinstance(content, list) else [content])))
    for call in field("tool_calls") or ():
        parts.append(_tool_call(_tool_request(call)))
    for name in field("files") or ():
        parts.append({"type": "file", "name": str(name)})
    return {"role": role, "parts": parts}


def _part(block: Any) -> Json:
    text = block if isinstance(block, str) else get(block, "text")
    if isinstance(text, str):
        return {"type": "text", "content": text}
    if (kind := get(block, "type")) == "thinking":
        return {"type": "reasoning", "content": get(block, "thinking")}
    if kind == "tool_use" or get(block, "toolUse"):
        return _tool_call(_tool_request(get(block, "toolUse") or block))
    if kind == "tool_result" or get(block, "toolResult"):
        result = get(block, "toolResult") or block
        call_id = get(result, "tool_use_id") or get(result, "toolUseId")
        return _tool_response(call_id, get(result, "content"))
    if call := get(block, "functionCall"):
        return _tool_call(_tool_request(call))
    if result := get(block, "functionResponse"):
        answered = _tool_response(get(result, "id"), get(result, "response"))
        return {**answered, "name": get(result, "name")}
    return {"type": kind if isinstance(kind, str) else "blob"}


def _tool_request(call: Any) -> ToolRequest:
    function = get(call, "function") or get(call, "function_call") or call
    arguments = get(function, "arguments") or get(function, "input") or get(function, "args")
    return ToolRequest(get(call, "id") or get(call, "toolUseId"), get(function, "name"), arguments)


def _tool_call(tool: ToolRequest) -> Json:
    try:
        arguments = json.loads(tool.arguments)
    except (TypeError, ValueError, RecursionError):
        arguments = tool.arguments  # already a value, or text that the model got wrong
    return {"type": "tool_call", "id": tool.id, "name": tool.name, "arguments": arguments}


def _tool_response(call_id: Any, content: Any) -> Json:
    response = [_part(block) for block in content] if isinstance(content, list) else content
    return {"type": "tool_call_response", "id": call_id, "response": response}


def _type_name(value: object) -> str:
    return f"<{type(value).__name__}>"

"""Extracts counts, arguments and answers from the wrappings that instrumentations put them in."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from crewtrace.ingest.span_fields import SpanFields, count_of, text_of
from crewtrace.model.span import Attributes, Span, json_text
from crewtrace.model.usage import Usage
from crewtrace.text import encodable

_LONGEST_LITERAL = 100_000  # characters; Python's parser needs many times that in memory
_WRAPPED = re.compile(r"""\s*(?:"|\{\s*(?:'|"(?:args|kwargs|input_str)"))""")
_LANGCHAIN = re.compile(r'\{"(?:messages|outputs?|type|lc|content)":')
_CALL_KEYS = frozenset({"args", "kwargs", "sanitize_inputs_outputs"})  # the last is smolagents'
# A finish reason, a part of a message, or the words of an agent that calls tools in plain text.
_TOOL_REASON = re.compile("tool_call|tool-call|tool_use|function_call")
_TOOL_REQUEST = re.compile(r'"type": ?"tool_(?:call|use)"|(?:\\n|\n)Action Input:')


def decoded(value: Any) -> Any:
    """Parse JSON text, and return anything else as it is."""
    if isinstance(value, str):
        with suppress(ValueError):
            return from_json(encodable(value), allow_inf_nan=False)
    return value


def as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json_text(value)


def member(value: Any, *keys: str) -> Any:
    """Return the first of these members that an object has, or else the whole value."""
    if isinstance(value, dict):
        return next((value[key] for key in keys if key in value), value)
    return value


def first_text(attributes: Attributes, *keys: str) -> tuple[str | None, str | None]:
    """Return the first of these attributes that is there, and its text."""
    for key in keys:
        if (text := text_of(attributes, key)) is not None:
            return key, text
    return None, None


def events_of(span: Span) -> list[dict[str, Any]]:
    return list(from_json(span.extras or "{}").get("events", ()))


def usage_of(attributes: Attributes, keys: tuple[tuple[str, ...], ...]) -> Usage | None:
    """Read token usage from attributes. `keys` has the spellings of each of Usage's fields."""
    given = count_of(attributes, *keys[0]), count_of(attributes, *keys[1])
    if given == (None, None):
        return None
    usage = Usage(*given, *[count_of(attributes, *spellings) for spellings in keys[2:]])
    cache = (usage.cached or 0) + (usage.cache_write or 0)
    if usage.input is not None and usage.input < cache:  # Anthropic's own count leaves it out
        return usage._replace(input=usage.input + cache)
    return usage


def asks_for_tools(finish_reason: object, answer: object) -> bool:
    return bool(
        _TOOL_REASON.search(str(finish_reason))
        or (isinstance(answer, str) and _TOOL_REQUEST.search(answer))
    )


def crewai_outcome(result: object) -> str | None:
    """Infer a tool's outcome from CrewAI's error text, since the span around it says `ok`."""
    text = result.lstrip() if isinstance(result, str) else ""
    if text.startswith(("Error executing tool:", "I encountered an error while trying to use")):
        return "error"
    return "blocked" if text.startswith("Tool execution blocked by hook") else None


def unwrap_arguments(fields: SpanFields) -> None:
    """Leave the arguments as the tool got them, by name where the names are known."""
    text = fields.arguments
    if text is None:
        return
    if _WRAPPED.match(text):
        value = decoded(text)
        if (plain := _by_name(_from_text(value))) != value:
            fields.arguments = text = json_text(plain)
    # An object with no end was cut by the sender's limit on the length of a value.
    fields.arguments_cut |= text.startswith("{") and not text.rstrip().endswith("}")


def structured(value: Any) -> Any:
    """Decode an object or a list that is text, as JSON or as Python prints it."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        if (inner := decoded(value)) is not value:
            return inner
        if len(value) <= _LONGEST_LITERAL:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return from_json(json.dumps(ast.literal_eval(value.strip()), allow_nan=False))
    return value


def _from_text(value: Any) -> Any:
    """Decode an object that was encoded twice, or printed by Python."""
    return found if isinstance(found := structured(value), dict) else value


def given_input(text: str | None) -> str | None:
    """Extract the input from a decorated function's arguments, or a LangChain callback's."""
    call = decoded(text)
    if isinstance(call, dict) and "kwargs" in call and not call.get("args"):
        return as_text(member(call, "inputs", "kwargs"))
    return text


def _by_name(call: Any) -> Any:
    if not isinstance(call, dict):
        return call
    if "input_str" in call and "kwargs" in call:  # a LangChain callback's own arguments
        return call.get("inputs") or _from_text(call["input_str"])
    positional, named = call.get("args"), call.get("kwargs")
    if call.keys() <= _CALL_KEYS and isinstance(positional, list) and isinstance(named, dict):
        if len(positional) == 1 and not named:
            return _from_text(positional[0])
        return {"args": positional, **named} if positional else named
    return call


def langchain_answer(text: str | None) -> str | None:
    """Extract the answer from a LangChain message, or from the last of a graph's messages."""
    if text is None or not _LANGCHAIN.match(text):
        return text
    value = member(decoded(text), "output", "outputs")
    if isinstance(value, dict) and isinstance(messages := value.get("messages"), list) and messages:
        value = messages[-1]
    message = member(value, "kwargs", "data")
    if isinstance(message, dict) and message.get("type") in ("ai", "tool") and "content" in message:
        content = message["content"]
        return as_text(content) if (plain := message_text(content)) is None else plain
    return text


def message_text(content: Any) -> str | None:
    """Return the text of content that is a string, or a list of blocks that are all text."""
    with suppress(LookupError, TypeError):
        return content if isinstance(content, str) else "".join(block["text"] for block in content)
    return None


def answer_in(messages: str) -> str:
    """Return the text of the last message; or all that was sent, when it has some other shape."""
    try:
        last: Any = from_json(messages)[-1]
        if "parts" not in last and isinstance(last["content"], str):
            return last["content"]
        return "".join(part["content"] for part in last["parts"] if part["type"] == "text")
    except (ValueError, LookupError, TypeError):
        return messages

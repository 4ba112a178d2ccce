"""Describes what a model is shown beside plain text: schemas, images, files and other fields."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from pydantic import BaseModel

_DEEPEST = 60
_LONGEST_WORD = 2000  # a longer one is an encoded image or file
_IN_THE_TEXT = ("role", "content", "parts", "tool_calls")
# A provider makes up new ids and signatures each time, and its cache changes no answer.
_NOT_SHOWN = frozenset(
    {
        *("tool_call_id", "tool_use_id", "toolUseId", "call_id", "raw_tool_call_parts"),
        *("signature", "thought_signature", "thoughtSignature"),
        *("cache_breakpoint", "cache_control"),
    }
)


def of_tool(tool: Any) -> str:
    """Give a tool's definition, but for the name and description that are kept beside it."""
    definition = plain(tool)
    if isinstance(definition, dict):
        if isinstance(function := definition.pop("function", None), dict):
            definition = {k: v for k, v in definition.items() if v != "function"} | function
        definition = {k: v for k, v in definition.items() if k not in ("name", "description")}
    return as_text(definition)


def of_message(message: Any) -> str:
    """Give all of a message but its role, text and tool calls, or "" if it has no more."""
    if isinstance(message, str):
        return ""
    fields = plain(message)
    if not isinstance(fields, dict):
        return as_text(fields)
    fields = _without_ids(fields)
    rest = {k: v for k, v in fields.items() if k not in _IN_THE_TEXT and v is not None}
    for key in ("content", "parts"):
        if (content := fields.get(key)) and not isinstance(content, str):
            blocks = content if isinstance(content, list) else [content]
            if not all(map(_is_text, blocks)):
                rest[key] = ["text" if _is_text(block) else block for block in blocks]
    return as_text(rest) if rest else ""


def as_text(data: Any) -> str:
    """Write JSON with its keys as they come, since a model sees their order."""
    return json.dumps(data, ensure_ascii=False)


def digest(content: str | bytes) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return f"<digest {hashlib.sha256(data).hexdigest()[:16]}>"


def plain(value: Any, depth: int = 0) -> Any:
    """Convert a value to JSON data that is the same on any machine, with digests for files."""
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, str):
        return digest(value) if len(value) > _LONGEST_WORD and " " not in value else value
    if isinstance(value, bytes | bytearray):
        return digest(bytes(value))
    if depth > _DEEPEST:
        return "..."
    if isinstance(value, type) and issubclass(value, BaseModel):
        with suppress(Exception):  # a field may have a type that no schema describes
            return value.model_json_schema()
    if type(value).__module__.startswith("crewai_files.") and hasattr(value, "source"):
        value = _of_file(value)
    elif isinstance(value, BaseModel):
        value = {name: field for name, field in value if field is not None}
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, depth + 1) for item in value), key=as_text)
    with suppress(Exception):  # it is the user's code
        return getattr(value, "__qualname__", None) or repr(value)
    return type(value).__qualname__


def _of_file(file: Any) -> dict[str, Any]:
    """Describe one of CrewAI's `input_files` by its content, or by its URL, left unfetched."""
    content = getattr(file.source, "url", None)
    with suppress(Exception):  # the call itself will say why it cannot be read
        content = content or file.read()  # the source keeps what it read, so a stream is not spent
    return {"filename": file.filename, "mode": file.mode, "content": content}


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or (
        isinstance(block, dict)
        and isinstance(block.get("text"), str)
        and block.keys() <= {"type", "text"}
    )


def _without_ids(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(_without_ids, data))
    if not isinstance(data, dict):
        return data
    is_call = "name" in data or "call_id" in data or "role" in data
    return {
        key: _without_ids(value)
        for key, value in data.items()
        if key not in _NOT_SHOWN and not (is_call and key == "id")
    }

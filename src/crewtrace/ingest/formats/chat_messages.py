"""Reads chat messages in OpenAI's and Anthropic's formats as replies and tool calls."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from crewtrace.ingest.dialects.values import decoded, structured
from crewtrace.ingest.formats.records import Json, as_written, objects_in
from crewtrace.model.span import Unreadable

PROMPT_ROLES = ("user", "system", "developer")
_RESULT_ROLES = ("tool", "function", "ipython")
# The type of a block of Anthropic's content, or of an item of OpenAI's Responses API.
CALL = re.compile(r"(\w+_)?tool_use|\w+_call")
RESULT = re.compile(r"(\w+_)?tool_result|\w+_call_output")
_RUN_BY_THE_CALLER = ("tool_use", "function_call", "custom_tool_call", "computer_call", "tool_call")
# How Bedrock, Gemini, the Vercel AI SDK and others name a call.
_OTHER_CALL = re.compile(r"(?i)(tool|function)_?(use|call|invocation)s?|tool-.+|dynamic-tool")
_ERROR_TEXT = re.compile(r"\s*Error( executing tool[^:]*)?:")


@dataclass
class ToolCall:
    id: str | None
    name: str
    arguments: str | None
    hosted: bool = False
    answered: bool = False
    result: str | None = None
    failed: bool = False


@dataclass
class Reply:
    """What one model call gave."""

    prompt: list[tuple[str, str]]  # the role and text of each message since the reply before
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    stated: Json = field(default_factory=dict)  # its id, model, usage and the reason that it ended


class Conversation:
    def __init__(self, messages: Iterable[object]) -> None:
        self.replies: list[Reply] = []
        self.question: str | None = None
        self.unsent: list[tuple[str, str]] = []  # messages that no reply has followed
        self._by_id: dict[str, Reply] = {}
        self._waiting: list[ToolCall] = []
        self._is_open = False  # the last reply may go on in the next item
        for number, message in enumerate(messages, 1):
            if not isinstance(message, dict):
                raise Unreadable(f"message {number} is {message!r:.40}, not an object")
            self._add(message, number)

    def _add(self, message: Json, number: int) -> None:
        role, kind = str(message.get("role")).lower(), str(message.get("type"))
        if role == "assistant":
            if unread := next(_unread_calls(message), None):
                raise Unreadable(
                    f"message {number} calls a tool under {unread!r:.40}, in a form that is not"
                    " read. Save it in OpenAI's or Anthropic's format"
                )
            self._add_reply(message)
        elif role in _RESULT_ROLES or RESULT.fullmatch(kind):
            self._add_result(message)
        elif role in PROMPT_ROLES:
            for block in objects_in(message.get("content")):
                if RESULT.fullmatch(str(block.get("type"))):
                    self._add_result(block)
            if text := _text(message.get("content")):
                self.unsent.append((role, text))
                self.question = self.question or (text if role == "user" else None)
            self._is_open = False
        elif CALL.fullmatch(kind) or kind == "reasoning":
            reply = self._reply(goes_on=self._is_open)
            self._is_open = True
            if kind != "reasoning":
                self._add_call(reply, message)
        else:
            raise Unreadable(
                f"message {number} has the role {message.get('role')!r:.40}."
                " Expected system, developer, user, assistant or tool"
            )

    def _reply(self, *, goes_on: bool) -> Reply:
        if not goes_on:
            self.replies.append(Reply(self.unsent))
            self.unsent = []
        return self.replies[-1]

    def _add_reply(self, message: Json) -> None:
        is_item = message.get("type") == "message" and "model" not in message
        # A stream is saved as several messages with one id.
        reply_id = as_written(message.get("id")) or ""
        reply = self._by_id.get(reply_id) or self._reply(goes_on=self._is_open and is_item)
        if reply_id:
            self._by_id[reply_id] = reply
        self._is_open = True
        reply.stated |= {key: value for key, value in message.items() if value is not None}
        reply.text += _text(message.get("content")) or message.get("refusal") or ""
        for block in objects_in(message.get("content")):
            if CALL.fullmatch(str(block.get("type"))):
                self._add_call(reply, block)
            elif RESULT.fullmatch(str(block.get("type"))):
                self._add_result(block)
        for call in _listed_calls(message):
            self._add_call(reply, call | {"type": "function_call"})

    def _add_call(self, reply: Reply, stated: Json) -> None:
        inner = stated.get("function") or stated.get("custom") or stated
        given = (inner.get(key) for key in ("arguments", "input", "args", "action"))
        call = ToolCall(
            stated.get("call_id") or stated.get("id"),
            str(inner.get("name") or stated["type"].removesuffix("_call")),
            as_written(next((each for each in given if each is not None), None)),
            hosted=stated["type"] not in _RUN_BY_THE_CALLER,
        )
        if call.hosted and stated.get("status") in ("completed", "failed"):
            call.answered, call.failed = True, stated["status"] == "failed"
            call.result = as_written(stated.get("output"))
        reply.calls.append(call)
        self._waiting.append(call)

    def _add_result(self, stated: Json) -> None:
        call_id = stated.get("tool_call_id") or stated.get("tool_use_id") or stated.get("call_id")
        waiting = self._waiting = [call for call in self._waiting if not call.answered]
        # Ids may be missing, or used again in every turn.
        of_last = self.replies[-1].calls if self.replies else []
        waiting = sorted(waiting, key=lambda call: all(call is not last for last in of_last))
        by_id = [call for call in waiting if call_id and call.id == call_id]
        unnumbered = [call for call in waiting if not (call_id and call.id)]
        by_name = [call for call in unnumbered if stated.get("name") in (None, call.name)]
        if (call := next(iter(by_id + by_name), None)) is None:
            raise Unreadable(f"a tool's result ({call_id or 'with no id'!s:.60}) follows no call")
        content = stated.get("content", stated.get("output"))
        call.answered = True
        call.result = _text(content) or as_written(content)
        call.failed = bool(
            stated.get("is_error")
            or stated.get("status") == "error"
            or _ERROR_TEXT.match(call.result or "")
        )
        if not call.hosted:
            self.unsent.append(("tool", call.result or ""))
            self._is_open = False


def _listed_calls(message: Json) -> list[Any]:
    listed = structured(message.get("tool_calls")) or structured(message.get("function_call"))
    return listed if isinstance(listed, list) else [listed] if decoded(listed) else []


def _unread_calls(message: Json) -> Iterator[str]:
    """Name what looks like a tool call and would be passed over, so that a ban on it would pass."""
    if not all(isinstance(call, dict) for call in _listed_calls(message)):
        yield "tool_calls"
    blocks = [
        b for b in objects_in(message.get("content")) if not CALL.fullmatch(str(b.get("type")))
    ]
    rest = {k: v for k, v in message.items() if k not in ("tool_calls", "function_call")}
    for holder in (rest, *blocks, *objects_in(message.get("parts"))):
        filled = (key for key, value in holder.items() if value and isinstance(value, dict | list))
        yield from filter(_OTHER_CALL.fullmatch, (*filled, str(holder.get("type"))))


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    texts = (block.get("text") for block in objects_in(content))
    return "".join(text for text in texts if isinstance(text, str))

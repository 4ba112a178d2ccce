"""Defines what a scripted model is asked, what it can answer, and how it picks the answer."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from crewtrace.errors import CrewtraceError
from crewtrace.text import count, listing, one_line


class ScriptError(CrewtraceError):
    """The error for a script that has no usable answer for a prompt."""


@dataclass(frozen=True)
class Prompt:
    """One request to the model."""

    messages: tuple[Mapping[str, Any], ...]

    @property
    def text(self) -> str:
        return "\n".join(map(_content, self.messages))

    @property
    def tool_results(self) -> tuple[str, ...]:
        """The results that tools have returned in this conversation, oldest first."""
        results = []
        for message in self.messages:
            if message["role"] == "tool":
                results.append(_content(message))
            elif message["role"] == "assistant" and "\nObservation:" in _content(message):
                result = _content(message).partition("\nObservation:")[2]
                # After every third call CrewAI appends its list of tools to the result.
                results.append(result.partition("\nYou ONLY have access to")[0].strip())
        return tuple(results)


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """An answer in full. Token counts that are left out come from the size of the text."""

    text: str = ""
    tools: Sequence[ToolCall] = ()
    thought: str = ""  # only a model without native tool calls writes its thought down
    input_tokens: int | None = None
    output_tokens: int | None = None


Answer = str | ToolCall | Reply | BaseModel | dict[str, Any] | BaseException
Script = Sequence[Answer] | Mapping[str, Answer | list[Answer]] | Callable[[Prompt], Answer]


def answerer(script: Script) -> Callable[[Prompt], Answer]:
    if callable(script):
        return script
    if isinstance(script, Mapping):
        return _by_phrase(script)
    if isinstance(script, str):
        return lambda _prompt: script
    return _in_order(script)


def as_reply(answer: Answer) -> Reply:
    """Convert any kind of answer to a Reply, or raise it if it is an exception."""
    match answer:
        case BaseException():
            raise answer
        case Reply():
            return answer
        case str():
            return Reply(answer)
        case ToolCall():
            return Reply(tools=(answer,))
        case BaseModel():
            return Reply(answer.model_dump_json())
        case dict():
            return Reply(json.dumps(answer))
    raise ScriptError(
        f"The script answered {one_line(repr(answer))}. "
        "Give text, a ToolCall, a Reply, a dict, a Pydantic model or an exception."
    )


def _in_order(answers: Sequence[Answer]) -> Callable[[Prompt], Answer]:
    pending = deque(answers)

    def answer(prompt: Prompt) -> Answer:
        try:
            return pending.popleft()
        except IndexError:
            raise ScriptError(
                f"The script ran out after {count(len(answers), 'answer')}. "
                f"Add one for: {_last_message(prompt)}"
            ) from None

    return answer


def _by_phrase(script: Mapping[str, Answer | list[Answer]]) -> Callable[[Prompt], Answer]:
    queues = {key: _in_order(value) for key, value in script.items() if isinstance(value, list)}

    def answer(prompt: Prompt) -> Answer:
        text = prompt.text
        for phrase, value in script.items():
            if phrase in text:
                return queues[phrase](prompt) if isinstance(value, list) else value
        raise ScriptError(
            f"The prompt contains none of {listing([repr(phrase) for phrase in script])}. "
            f"Add an answer for: {_last_message(prompt)}"
        )

    return answer


def _content(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


def _last_message(prompt: Prompt) -> str:
    return one_line(_content(prompt.messages[-1]), 200) if prompt.messages else "an empty prompt"

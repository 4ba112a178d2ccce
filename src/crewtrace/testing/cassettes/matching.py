"""Normalises what a call asks, so that a replay can match it to a recorded call."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from crewtrace.integrations.llm_clients import messages
from crewtrace.integrations.llm_clients.answers import get
from crewtrace.integrations.llm_clients.calls import LlmInvocation
from crewtrace.redaction import redact
from crewtrace.testing.cassettes.file import RecordedPrompt
from crewtrace.tracing.serialize import Serialized

_VOLATILE = {
    re.compile(r"\b[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}\b"): "<uuid>",
    re.compile(r"(?<= at )0x[0-9a-f]{6,16}(?=>)"): "<address>",
    re.compile(r"(?<=Current Date: ).+"): "<today>",  # CrewAI's inject_date
    re.compile(r"[ \t\r]+(?=\n|$)"): "",  # editors trim these, and YAML blocks cannot show them
}
_ANY_UUID = "3c1f9b7e-52ad-4e86-b0c4-7d9e2a6f1b58"
_POSITIONS = {"tools": 2, "response_model": 7}  # in `call`, after `self` and the messages


def prompt_of(call: LlmInvocation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RecordedPrompt:
    model = response_model(args, kwargs)
    functions = [get(t, "function") or t for t in _argument("tools", args, kwargs) or ()]
    return RecordedPrompt(
        model=call.model,
        tools={str(get(f, "name")): normalised(_described(f)) for f in functions},
        format=model and f"{model.__name__}({', '.join(getattr(model, 'model_fields', ()))})",
        prompt=[
            {str(message["role"]): normalised("\n".join(map(_text, message["parts"])))}
            for message in messages.sent(call.prompt or ())
        ],
    )


def redacted_again(asked: RecordedPrompt) -> RecordedPrompt:
    """Give a recorded prompt as it would be asked now, when more may count as a secret."""

    def again(text: str) -> str:
        return normalised(text.replace("<uuid>", _ANY_UUID))  # which may have been a token

    tools = {name: again(text) for name, text in asked.tools.items()}
    prompt = [{role: again(text) for role, text in each.items()} for each in asked.prompt]
    return asked.model_copy(update={"tools": tools, "prompt": prompt})


def response_model(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the class asked for by the call, CrewAI's converter, or the LLM's own settings."""
    owner = args[0]
    asked = (get(owner, "model"), get(owner, "response_format"))
    candidates = (_argument("response_model", args, kwargs), *asked)
    return next((each for each in candidates if isinstance(each, type)), None)


def lines(asked: RecordedPrompt) -> Iterator[str]:
    yield f"[model] {asked.model}"
    if asked.format:
        yield f"[format] {asked.format}"
    tools = [{f"tool {name}": text} for name, text in sorted(asked.tools.items())]
    for message in (*tools, *asked.prompt):
        for role, text in message.items():
            yield from (f"[{role}]", *text.rstrip("\n").split("\n"))


def tool_key(tool: str, arguments: Any) -> str:
    return f"{tool} {normalised(json.dumps(safe(arguments), sort_keys=True, ensure_ascii=False))}"


def safe(value: Any) -> Any:
    """Convert a value to JSON data, with no secrets."""
    return json.loads(redact(json.dumps(Serialized(value).data, ensure_ascii=False)))


def normalised(text: str) -> str:
    text = redact(text)
    if "[REDACTED" in text:  # older recordings have redacted JSON in this layout
        with suppress(ValueError, RecursionError):
            text = json.dumps(json.loads(text), ensure_ascii=text.isascii())
    for pattern, stand_in in _VOLATILE.items():
        text = pattern.sub(stand_in, text)
    return text


def _argument(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[_POSITIONS[name]] if len(args) > _POSITIONS[name] else kwargs.get(name)


def _described(function: Any) -> str:
    arguments = ", ".join(get(function, "parameters", "properties") or ())
    return f"({arguments}) {get(function, 'description') or ''}"


def _text(part: dict[str, Any]) -> str:
    """Render a message's part, without call ids: a provider makes up new ones each time."""
    if part["type"] == "tool_call":
        arguments = json.dumps(
            part["arguments"] or {}, sort_keys=True, ensure_ascii=False, default=str
        )
        return f"calls {part['name']} {arguments}"
    content = part.get("content", part.get("response", part.get("name", f"<{part['type']}>")))
    return "\n".join(map(_text, content)) if isinstance(content, list) else str(content)

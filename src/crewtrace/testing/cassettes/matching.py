"""Normalises what a call asks, so that a replay can match it to a recorded call."""

from __future__ import annotations

import calendar
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from crewtrace.integrations.llm_clients import messages
from crewtrace.integrations.llm_clients.answers import get
from crewtrace.integrations.llm_clients.calls import LlmInvocation
from crewtrace.redaction import redact
from crewtrace.testing.cassettes import details, llm_settings
from crewtrace.testing.cassettes.file import RecordedPrompt
from crewtrace.tracing.serialize import Serialized

UUID = re.compile(r"\b[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}\b")
_VOLATILE = {
    UUID: "<uuid>",
    re.compile(r"(?<= at )0x[0-9a-f]{6,16}(?=>)"): "<address>",
    re.compile(r"[ \t\r]+(?=\n|$)"): "",  # editors trim these, and YAML blocks cannot show them
}
# CrewAI's inject_date, in any date_format. In JSON, a backslash or a quote ends the line.
_DATE_LINE = re.compile(r'(?<=Current Date: )[^\n\\"]{1,80}')
_DATE_WORDS = (*calendar.month_name, *calendar.day_name, *calendar.month_abbr, *calendar.day_abbr)
_DATE_PART = rf"(?:\d+|\b(?:{'|'.join(map(re.escape, filter(None, _DATE_WORDS)))}|[AP]M)\b)"
_DATE = re.compile(rf"{_DATE_PART}(?:[-/.,:T ]{{0,2}}{_DATE_PART})*")
_DATE_IN_VERSION_1 = re.compile(r"(?<=Current Date: ).+")
_ALSO = "also"
_ANY_UUID = "3c1f9b7e-52ad-4e86-b0c4-7d9e2a6f1b58"
_POSITIONS = {"tools": 2, "response_model": 7}  # in `call`, after `self` and the messages


def prompt_of(call: LlmInvocation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RecordedPrompt:
    model = response_model(args, kwargs)
    tools = _argument("tools", args, kwargs) or ()
    functions = [get(tool, "function") or tool for tool in tools]
    also = {"class": own_method(call) or ""}
    for number, (tool, function) in enumerate(zip(tools, functions, strict=True), 1):
        also[f"tool {number}, {get(function, 'name')}"] = details.of_tool(tool)
    shown = llm_settings.shown(call.llm) | ({"schema": model} if model else {})
    also |= {name: details.as_text(details.plain(value)) for name, value in shown.items()}
    given = call.prompt if isinstance(call.prompt, list | tuple) else [call.prompt]
    return RecordedPrompt(
        model=call.model,
        tools={str(get(f, "name")): normalised(_described(f)) for f in functions},
        format=model and f"{model.__name__}({', '.join(getattr(model, 'model_fields', ()))})",
        also={name: normalised(text) for name, text in also.items() if text},
        settings=llm_settings.sampling(call.llm),
        prompt=list(map(_message, given if call.prompt else ())),
    )


def own_method(call: LlmInvocation) -> str | None:
    """Name the `call` of an LLM class of the user's. It is the same name for its `acall`."""
    name = str(getattr(call.method, "__qualname__", "")).removesuffix(".acall")
    return name.removesuffix(".call") if llm_settings.is_users(call.method) else None


def as_version_1(asked: RecordedPrompt) -> RecordedPrompt:
    """Keep only what a recording of version 1 holds."""
    prompt = [{key: text for key, text in each.items() if key != _ALSO} for each in asked.prompt]
    older = asked.model_copy(update={"also": {}, "prompt": prompt})
    return _rewritten(older, lambda text: _DATE_IN_VERSION_1.sub("<today>", text))


def redacted_again(asked: RecordedPrompt) -> RecordedPrompt:
    """Give a recorded prompt as it would be asked now, when more may count as a secret."""
    # What was taken for a UUID may have been a token.
    return _rewritten(asked, lambda text: normalised(text.replace("<uuid>", _ANY_UUID)))


def _rewritten(asked: RecordedPrompt, rewrite: Callable[[str], str]) -> RecordedPrompt:
    def each(texts: dict[str, str]) -> dict[str, str]:
        return {name: rewrite(text) for name, text in texts.items()}

    prompt = list(map(each, asked.prompt))
    return asked.model_copy(
        update={"tools": each(asked.tools), "also": each(asked.also), "prompt": prompt}
    )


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
    for message in (*tools, asked.also, *asked.prompt):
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
    return _DATE_LINE.sub(lambda line: _DATE.sub("<today>", line[0]), text)


def _argument(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[_POSITIONS[name]] if len(args) > _POSITIONS[name] else kwargs.get(name)


def _described(function: Any) -> str:
    arguments = ", ".join(get(function, "parameters", "properties") or ())
    return f"({arguments}) {get(function, 'description') or ''}"


def _message(given: Any) -> dict[str, str]:
    [message] = messages.sent([given])
    texts = {str(message["role"]): "\n".join(map(_text, message["parts"]))}
    if rest := details.of_message(given):
        texts[_ALSO] = rest
    return {key: normalised(text) for key, text in texts.items()}


def _text(part: dict[str, Any]) -> str:
    """Render a message's part, without call ids: a provider makes up new ones each time."""
    if part["type"] == "tool_call":
        arguments = json.dumps(
            part["arguments"] or {}, sort_keys=True, ensure_ascii=False, default=str
        )
        return f"calls {part['name']} {arguments}"
    content = part.get("content", part.get("response", part.get("name", f"<{part['type']}>")))
    return "\n".join(map(_text, content)) if isinstance(content, list) else str(content)

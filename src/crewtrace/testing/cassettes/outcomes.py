"""Converts a call's return value, error and inner spans to plain values, and back."""

from __future__ import annotations

import json
import secrets
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from pydantic import BaseModel, ValidationError

from crewtrace import conventions as names
from crewtrace.integrations.llm_clients import messages
from crewtrace.redaction import redact
from crewtrace.testing.cassettes.file import RecordedOutcome, RecordedSpan
from crewtrace.testing.cassettes.matching import safe
from crewtrace.tracing import spans
from crewtrace.tracing.spans import LiveSpan
from crewtrace.tracing.transcript import Transcript

_NOT_KEPT = (names.RESPONSE_ID, names.TOOL_CALL_ID, names.TOOL_EXECUTIONS)


def of_result(result: Any, error: BaseException | None, *, by_model: bool) -> RecordedOutcome:
    if error is not None:
        return RecordedOutcome(raises=redact(str(error)), type=_path(type(error)))
    if isinstance(result, BaseModel):
        with suppress(ValueError):
            text = result.model_dump_json(by_alias=True, warnings=False)
            return RecordedOutcome(returns=json.loads(redact(text)), type=_path(type(result)))
    if by_model and isinstance(result, list) and (tools := messages.answer_from(result).tools):
        calls = [{"name": tool.name, "arguments": _arguments(tool.arguments)} for tool in tools]
        return RecordedOutcome(tool_calls=calls)
    with suppress(TypeError, ValueError):
        # The model is shown str(result), so anything that JSON would change is kept as that.
        if not isinstance(result, str) and str(json.loads(json.dumps(result))) == str(result):
            return RecordedOutcome(
                returns=json.loads(redact(json.dumps(result, ensure_ascii=False)))
            )
    return RecordedOutcome(returns=redact(str(result)))


def result_of(outcome: RecordedOutcome, asked_for: Any = None) -> Any:
    """Return the recorded value, or raise the recorded error."""
    if outcome.raises is not None:
        raise _error(outcome.type, outcome.raises)
    if outcome.tool_calls:
        return list(map(_tool_call, outcome.tool_calls))
    model = outcome.type and (asked_for or _loaded(outcome.type))
    if isinstance(model, type) and issubclass(model, BaseModel):
        return model.model_validate_json(json.dumps(outcome.returns))
    return json.loads(json.dumps(outcome.returns, default=str))


def spans_in(transcript: Transcript | None) -> list[RecordedSpan]:
    return [
        RecordedSpan(
            kind=inner.kind,
            subject=redact(inner.subject),
            attributes={k: safe(v) for k, v in inner.attributes.items() if k not in _NOT_KEPT},
            error=None if inner.error is None else redact(str(inner.error)),
            inside=spans_in(inner),
        )
        for inner in (transcript.inside if transcript else ())
    ]


def trace_again(recorded: Sequence[RecordedSpan], parent: LiveSpan) -> None:
    for each in recorded:
        unrun = {names.REPLAYED: True, names.TOOL_EXECUTIONS: 0 if each.kind == "tool" else None}
        span = spans.start(each.kind, each.subject, each.attributes | unrun, parent=parent)
        trace_again(each.inside, span)
        span.end(each.error)


def _arguments(arguments: Any) -> Any:
    if isinstance(arguments, str):
        with suppress(ValueError):
            if isinstance(parsed := json.loads(arguments), dict):
                return safe(parsed)
    return safe(arguments or {})


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call.get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)
    function = {"name": call.get("name"), "arguments": text}
    # The id may reach a provider in a later turn. Anthropic wants it unique, and Mistral 9 long.
    return {"id": f"r{secrets.token_hex(4)}", "type": "function", "function": function}


def _path(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _loaded(path: str) -> Any:
    """Look up a class among what is imported already: a recording never makes code run."""
    module, _, name = path.partition(":")
    found = sys.modules.get(module)
    return reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part), name.split("."), found
    )


def _error(path: str | None, message: str) -> Exception:
    """Rebuild an error with its class, module and message, by which CrewAI decides what to do."""
    path = path or "builtins:RuntimeError"
    base = _loaded(path)
    if base is ValidationError:  # which cannot be subclassed
        return ValidationError.from_exception_data(message, [])
    if not (isinstance(base, type) and issubclass(base, Exception)):
        base = RuntimeError
    module, _, name = path.partition(":")
    body = {
        "__init__": Exception.__init__,
        "__str__": lambda _: message,
        "__repr__": lambda _: message,
        "__module__": module,
    }
    error: Exception = type(name.rpartition(".")[2], (base,), body)(message)
    return error

"""Removes prompts, answers and arguments from a span."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from crewtrace import conventions as names
from crewtrace.ingest import audience
from crewtrace.ingest.dialects import fields_of
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.ingest.span_rows import SpanRow
from crewtrace.model.span import Attributes, Span, json_text, present

_WITHHELD = "__REDACTED__"  # OpenInference's word, which leaves a rule undecided
_OWN_CONTENT = names.MESSAGE_CONTENT | names.TOOL_CONTENT | {names.DEFINITION}
# Other tools keep content under any name, so their text stays only under names known to hold none.
_NOT_CONTENT = re.compile(
    r"crewtrace\.(run\.\w+|case|experiment|cut|tool\.\w+|rule\.\w+|score\.\w+)"
    r"|gen_ai\.(system|usage\..*|(operation|provider|agent|tool|task|workflow|evaluation)\.name"
    r"|(request|response)\.model|response\.(id|finish_reasons|service_tier)"
    r"|agent\.id|tool\.(type|call\.id)"
    r"|completion\.\d+\.finish_reason|evaluation\.score\.label|sdk\.version|execution\.mode)"
    r"|llm\.(model_name|provider|system|finish_reason|token_count\..*|request\.type)"
    r"|openinference\.span\.kind|(tool|agent|flow\.node)\.name|graph\.node\.id|task_name"
    r"|langfuse\.(observation\.(type|level|model\.name|usage_details|cost_details)|trace\.name)"
    r"|monocle_apptrace\.version|span\.(sub)?type|entity\.\d\.(name|type)|workflow\.name"
    r"|finish_(reason|type)|stop_reason|tool_name|decision|success|\w+_tokens"
    r"|langsmith\.span\.kind|flow_id"
    r"|mlflow\.(spanType|chat\.tokenUsage|llm\.(model|provider))|traceloop\.(span\.kind|entity\.name)"
    r"|crewai\.(event_name|(crew|flow|method|task)\.name|agent\.(role|id))"
    r"|ai\.(operationId|model\.\w+|toolCall\.(name|id)|response\.finishReason|telemetry\.functionId)"
    r"|(error|exception)\.type|http\.(request\.)?method|server\.address|vcs\.ref\.head\.revision"
)


def without_content(span: Span, row: SpanRow, *, keep_tools: bool) -> tuple[Span, SpanRow]:
    if not fields_of(span).own:  # other tools may call a task by its description, which is a prompt
        row = row._replace(task=None, subject=None if row.kind == "task" else row.subject)
    return withheld(span, keep_tools=keep_tools), row


def withheld(span: Span, *, keep_tools: bool) -> Span:
    fields = fields_of(span)
    is_shown_tool = keep_tools and fields.kind == "tool"
    shown = (fields.arguments_key, fields.output_key) if is_shown_tool else ()
    if fields.own:
        hidden = _OWN_CONTENT.difference(shown)
        attributes = {
            key: value
            for key, value in span.attributes.items()
            if key not in hidden and not key.startswith(names.FOREIGN_CONTENT)
        }
    else:
        attributes = _masked(span.attributes, shown) | _read_from_content(fields)
        user, session, _ = audience.of_foreign(span.attributes, ())  # or nobody could be erased
        attributes |= present(**{names.USER: user, names.SESSION: session})
    extras = from_json(span.extras or "{}")
    for holder in (*extras.get("events", ()), *extras.get("links", ())):
        if "attributes" in holder:
            holder["attributes"] = _masked(holder["attributes"], ())
    message = span.status_message
    if message and not is_shown_tool:  # errors quote arguments and answers
        message = str(span.attributes.get(names.ERROR_TYPE, "error"))
    text = json_text(extras) if extras else None
    return replace(span, attributes=attributes, status_message=message, extras=text)


def _read_from_content(fields: SpanFields) -> Attributes:
    """Return attributes for what only the content showed: a tool's failure, a request for tools."""
    stated: Attributes = {names.TOOL_OUTCOME: fields.outcome, names.REFUSED: fields.refused}
    if fields.kind == "llm" and fields.asked_for_tools:
        stated[names.FINISH_REASONS] = ["tool_calls"]
    return present(**stated)


def _masked(attributes: Attributes, shown: Collection[str | None]) -> Attributes:
    """Mask the values. The names stay, since they tell which dialect a span is in."""
    return {
        key: value if key in shown or _tells_nothing(key, value) else _WITHHELD
        for key, value in attributes.items()
    }


def _tells_nothing(key: str, value: Any) -> bool:
    if isinstance(value, int | float):
        return key not in _OWN_CONTENT and key not in ("input.value", "output.value")
    return value in (None, "", "[]") or _NOT_CONTENT.fullmatch(key) is not None

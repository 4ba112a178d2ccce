"""Reads Monocle, which names a span's subjects as numbered entities with the rest in events."""

from __future__ import annotations

from typing import Any

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.usage_details import read_usage
from crewtrace.ingest.dialects.values import (
    as_text,
    asks_for_tools,
    crewai_outcome,
    events_of,
    first_text,
    structured,
)
from crewtrace.ingest.span_fields import SpanFields, text_of
from crewtrace.model.span import Attributes, Span, json_text

MARK = "monocle_apptrace.version"

# `inference.modelapi` is the client's request inside a framework's call, and has no tokens.
_KINDS = {
    "inference": "llm",
    "inference.framework": "llm",
    "embedding": "embedding",
    "embedding.modelapi": "embedding",
    "retrieval": "knowledge",
    "agentic.tool.invocation": "tool",
    "agentic.mcp.invocation": "tool",
    "agentic.invocation": "agent",
    "agentic.turn": "crew",
    "agentic.request": "crew",
}
_MOST_ENTITIES = 4


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    said = {event.get("name"): event.get("attributes", {}) for event in events_of(span)}
    stated = str(attributes.get("span.type"))
    is_billed = stated == "inference.modelapi" and said.get("metadata")
    if (kind := "llm" if is_billed else _KINDS.get(stated)) is None:
        return SpanFields()
    name = text_of(attributes, "workflow.name" if kind == "crew" else "entity.1.name")
    fields = genai.read_as(kind, span, name)
    given = next(iter(said.get("data.input", {}).values()), None)
    answer = said.get("data.output", {})
    output = first_text(answer, "response", "output")[1]
    if kind in ("llm", "embedding"):
        _read_call(attributes, said.get("metadata", {}), fields)
        fields.asked_for_tools |= asks_for_tools(attributes.get("span.subtype"), output)
        return fields
    fields.output = output
    if kind == "tool":
        fields.arguments = _arguments(given, attributes)
        fields.outcome = crewai_outcome(output) or fields.outcome
    else:
        fields.inputs = as_text(_only(given))
    return fields


def _read_call(attributes: Attributes, metadata: Attributes, fields: SpanFields) -> None:
    for number in range(1, _MOST_ENTITIES + 1):
        family, _, rest = str(attributes.get(f"entity.{number}.type")).partition(".")
        if family == "model":
            fields.subject = fields.model = text_of(attributes, f"entity.{number}.name")
        elif family == "inference" and rest != "generic":
            fields.provider = rest
    read_usage(metadata, fields, cache_apart=fields.provider == "anthropic")
    if fields.kind == "embedding":
        fields.embedding_tokens, fields.usage = fields.usage and fields.usage.input, None
    elif reason := metadata.get("finish_reason"):
        fields.finish_reason = genai.finish_reason_of(reason)
        fields.asked_for_tools |= asks_for_tools((reason, metadata.get("finish_type")), None)


def _arguments(given: Any, attributes: Attributes) -> str | None:
    """Undo its printing of arguments. Those of a CrewAI tool are a list of `name: value`."""
    if not isinstance(given, list) or attributes.get("entity.1.type") != "tool.crewai":
        return as_text(_only(given))
    pairs = [str(each).partition(": ") for each in given]
    if not all(name.isidentifier() and colon for name, colon, _ in pairs):
        return as_text(_only(given))
    named = {name: structured(value) for name, _, value in pairs}
    if list(named) == ["input"] and isinstance(named["input"], dict):
        named = named["input"]
    named.pop("security_context", None)  # CrewAI adds it, and the tool never gets it
    return json_text(named)


def _only(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value

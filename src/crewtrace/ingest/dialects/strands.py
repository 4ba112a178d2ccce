"""Reads Strands Agents: the GenAI conventions, with content in events."""

from __future__ import annotations

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import asks_for_tools, decoded, events_of, message_text
from crewtrace.ingest.span_fields import SpanFields, text_of
from crewtrace.model.span import Span

MARK = "gen_ai.event.start_time"


def read(span: Span) -> SpanFields | None:
    if (fields := genai.read(span)) is None:
        return None
    fields.provider = None  # it names itself, whichever model it calls
    said = {event.get("name"): event.get("attributes", {}) for event in events_of(span)}
    choice = said.get("gen_ai.choice", {})
    if fields.kind == "llm":
        fields.asked_for_tools |= asks_for_tools(choice.get("finish_reason"), None)
    elif fields.output is None and (answer := text_of(choice, "message")) is not None:
        fields.output = message_text(decoded(answer)) or answer
    if fields.kind == "tool" and fields.arguments is None:
        fields.arguments = text_of(said.get("gen_ai.tool.message", {}), "content")
    return fields

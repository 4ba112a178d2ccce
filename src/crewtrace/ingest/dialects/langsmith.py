"""Reads LangSmith's OpenTelemetry export, which calls filling in a prompt template a chat."""

from __future__ import annotations

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import first_text, langchain_answer
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.model.span import Span

MARK = "langsmith.span.kind"

_INPUT, _OUTPUT = "gen_ai.prompt", "gen_ai.completion"
_KINDS = {"llm": "llm", "tool": "tool", "retriever": "knowledge"}


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    stated = str(attributes[MARK]).lower()
    if stated == "embedding":
        return genai.read_as("embedding", span)
    if stated in ("prompt", "parser"):
        return SpanFields()
    fields = genai.read_as(_KINDS.get(stated) or genai.kind_of(span) or "other", span)
    if fields.provider == "langchain":
        fields.provider = None
    if fields.kind == "llm":
        fields.asked_for_tools |= '"tool_call"' in str(attributes.get(_OUTPUT))
        return fields
    if _OUTPUT in attributes:
        fields.output_key, output = first_text(attributes, _OUTPUT)
        fields.output = langchain_answer(output)
    if fields.kind == "tool" and _INPUT in attributes:
        fields.arguments_key, fields.arguments = first_text(attributes, _INPUT)
    return fields

"""Reads spans of Google's Agent Development Kit: GenAI conventions, with other content names."""

from __future__ import annotations

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import first_text
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.model.span import Span

MARK = "gcp.vertex.agent.llm_response"  # on tool calls too

_ARGUMENTS, _RESULT = "gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response"


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    if (fields := genai.read(span)) is None:
        return None
    if fields.kind == "llm":
        fields.provider = None  # it names itself, whichever model it calls
        fields.asked_for_tools |= '"function_call"' in str(attributes[MARK])
    # With content switched off, both are an empty object.
    elif fields.kind == "tool" and fields.arguments is None and attributes.get(_RESULT) != "{}":
        fields.arguments_key, fields.arguments = first_text(attributes, _ARGUMENTS)
        fields.output_key, fields.output = first_text(attributes, _RESULT)
    return fields

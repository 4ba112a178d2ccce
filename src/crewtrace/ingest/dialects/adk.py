"""Google's Agent Development Kit: the GenAI conventions, with its own names for content."""

from __future__ import annotations

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import first_text
from crewtrace.ingest.facts import Facts
from crewtrace.model.span import Span

MARK = "gcp.vertex.agent.llm_response"  # on tool calls too

_ARGUMENTS, _RESULT = "gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response"


def read(span: Span) -> Facts | None:
    attributes = span.attributes
    if (facts := genai.read(span)) is None:
        return None
    if facts.kind == "llm":
        facts.provider = None  # it names itself, whichever model it calls
        facts.asked_for_tools |= '"function_call"' in str(attributes[MARK])
    # With content switched off, both are an empty object.
    elif facts.kind == "tool" and facts.arguments is None and attributes.get(_RESULT) != "{}":
        facts.arguments_key, facts.arguments = first_text(attributes, _ARGUMENTS)
        facts.output_key, facts.output = first_text(attributes, _RESULT)
    return facts

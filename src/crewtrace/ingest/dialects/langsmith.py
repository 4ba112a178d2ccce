"""LangSmith's OpenTelemetry export, which calls filling in a prompt template a chat."""

from __future__ import annotations

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import first_text, langchain_answer
from crewtrace.ingest.facts import Facts
from crewtrace.model.span import Span

MARK = "langsmith.span.kind"

_INPUT, _OUTPUT = "gen_ai.prompt", "gen_ai.completion"
_KINDS = {"llm": "llm", "tool": "tool", "retriever": "knowledge"}


def read(span: Span) -> Facts | None:
    attributes = span.attributes
    stated = str(attributes[MARK]).lower()
    if stated == "embedding":
        return genai.read_as("embedding", span)
    if stated in ("prompt", "parser"):
        return Facts()
    facts = genai.read_as(_KINDS.get(stated) or genai.kind_of(span) or "other", span)
    if facts.provider == "langchain":
        facts.provider = None
    if facts.kind == "llm":
        facts.asked_for_tools |= '"tool_call"' in str(attributes.get(_OUTPUT))
        return facts
    if _OUTPUT in attributes:
        facts.output_key, output = first_text(attributes, _OUTPUT)
        facts.output = langchain_answer(output)
    if facts.kind == "tool" and _INPUT in attributes:
        facts.arguments_key, facts.arguments = first_text(attributes, _INPUT)
    return facts

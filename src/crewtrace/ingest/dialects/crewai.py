"""Reads the spans of CrewAI's own tracing."""

from __future__ import annotations

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import crewai_outcome, decoded, first_text
from crewtrace.ingest.span_fields import SpanFields, text_of
from crewtrace.model.span import Span

MARK = "crewai.event_name"

_KINDS = {
    "execute flow": "flow",
    "call method": "method",
    "evaluate guardrail": "guardrail",
    "query memory": "memory",
    "retrieve memory": "memory",
    "save memory": "memory",
    "query knowledge": "knowledge",
    "search knowledge": "knowledge",
}
_SUBJECTS = {
    "crew": "crewai.crew.name",
    "flow": "crewai.flow.name",
    "method": "crewai.method.name",
    "task": "crewai.task.name",
    "agent": "crewai.agent.role",  # gen_ai.agent.name holds a digest
}
_OUTPUTS = {
    "crew": "crewai.crew.output",
    "flow": "crewai.flow.result",
    "method": "crewai.method.result",
    "task": "crewai.task.output",
}


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    kind = _KINDS.get(span.name) or genai.kind_of(span)
    if kind is None or span.name == "execute mcp tool":  # in the agent's call, by another name
        return SpanFields()
    fields = genai.read_as(kind, span)
    fields.agent = text_of(attributes, "crewai.agent.role")
    if kind in _SUBJECTS:
        named = first_text(attributes, _SUBJECTS[kind], "crewai.subject")[1]
        fields.subject = named or fields.subject
    if _OUTPUTS.get(kind) in attributes:
        fields.output_key, fields.output = first_text(attributes, _OUTPUTS[kind])
    if kind in ("crew", "flow"):
        fields.inputs_key, inputs = first_text(attributes, f"crewai.{kind}.inputs")
        fields.inputs = None if inputs == "null" else inputs
    if kind in ("tool", "flow", "method") and isinstance(text := decoded(fields.output), str):
        fields.output = text
    if kind == "tool":
        is_cached = attributes.get("crewai.tool.from_cache") is True
        fields.outcome = "cached" if is_cached else crewai_outcome(fields.output) or fields.outcome
    return fields

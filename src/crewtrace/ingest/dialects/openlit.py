"""Reads OpenLIT: the GenAI conventions, with CrewAI's internals called workflows and agents."""

from __future__ import annotations

from crewtrace import conventions as names
from crewtrace.ingest.dialects import genai
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.model.span import Span

# A span that failed has no attributes but its error's, so the scope's name is the mark.
SCOPE_MARK = '"scope":"openlit.'
MARK = "gen_ai.sdk.version"


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    if span.name == "invoke_workflow AgentExecutor":  # an agent's loop, which is a Flow
        return SpanFields()
    kind = genai.kind_of(span) or ("llm" if span.name.startswith("chat ") else None)
    if kind is None:
        return None
    if attributes.get(names.PROVIDER) == "crewai":
        if kind == "agent" and "gen_ai.agent.id" not in attributes:
            return SpanFields()  # a Flow's method, whose span ends before its work starts
        if kind == "crew" and "gen_ai.execution.mode" not in attributes:
            kind = "flow"
    fields = genai.read_as(kind, span)
    if fields.provider == "crewai":
        fields.provider = None
    return fields

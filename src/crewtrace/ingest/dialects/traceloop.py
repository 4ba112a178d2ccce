"""Reads Traceloop's OpenLLMetry. Its model calls are in the GenAI conventions."""

from __future__ import annotations

from crewtrace import conventions as names
from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import (
    as_text,
    decoded,
    first_text,
    given_input,
    langchain_answer,
    member,
)
from crewtrace.ingest.span_fields import SpanFields, text_of
from crewtrace.model.span import Span

MARK = "traceloop.span.kind"
CREW_MARK = "crewai.crew.agents"  # the crew's span has no kind, and calls itself an agent

_INPUT, _OUTPUT = "traceloop.entity.input", "traceloop.entity.output"
_KINDS = {"workflow": "crew", "task": "task", "agent": "agent", "tool": "tool"}
_NAME = "traceloop.entity.name"
_SUBJECTS = {
    "crew": ("crewai.crew.name", _NAME),
    "task": (_NAME, "crewai.task.name", "crewai.task.description"),
    "agent": ("crewai.agent.role", names.AGENT_NAME, _NAME),
    "tool": (names.TOOL_NAME, _NAME),
}


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    is_crew = span.name == "crewai.workflow"
    if (kind := "crew" if is_crew else _KINDS.get(str(attributes.get(MARK)).lower())) is None:
        return None
    fields = genai.read_as(kind, span)
    fields.subject = first_text(attributes, *_SUBJECTS[kind])[1] or span.name.removesuffix(
        f".{kind}"
    )
    key, text = first_text(attributes, _OUTPUT, "crewai.crew.result")
    if key:
        fields.output_key, fields.output = key, _result(text) if _NAME in attributes else text
    if _INPUT in attributes:
        if kind == "tool":
            fields.arguments_key, fields.arguments = first_text(attributes, _INPUT)
        else:
            fields.inputs_key, fields.inputs = _INPUT, given_input(text_of(attributes, _INPUT))
    if "crewai.agent.id" in attributes:
        # It records no tool of CrewAI's, and an agent's tokens are those since it was made.
        fields.asked_for_tools = attributes.get("crewai.agent.tools", "[]") != "[]"
        fields.running_total = text_of(attributes, "crewai.agent.id")
    return fields


def _result(text: str | None) -> str | None:
    result = decoded(text)
    if isinstance(result, dict) and "kwargs" in result:  # a LangChain callback's
        return langchain_answer(as_text(member(result, "output", "outputs")))
    return result if isinstance(result, str) else text

"""Reads OpenInference, the conventions of Arize Phoenix."""

from __future__ import annotations

import re

from crewtrace import conventions as names
from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import (
    as_text,
    asks_for_tools,
    crewai_outcome,
    decoded,
    first_text,
    langchain_answer,
    member,
    usage_of,
)
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.model.span import Attributes, Span

MARK = "openinference.span.kind"
USAGE_MARK = "llm.token_count.prompt"  # an SDK drops a span's oldest attributes past 128

_INPUT, _OUTPUT = "input.value", "output.value"
_KINDS = {
    "LLM": "llm",
    "TOOL": "tool",
    "AGENT": "agent",
    "RETRIEVER": "knowledge",
    "GUARDRAIL": "guardrail",
}
# CrewAI's crews, Flows and methods are all chains, told apart by an attribute.
_CHAINS = {"flow.node.name": "method", "crew_agents": "crew", "flow_id": "flow", "crew_id": "crew"}
_SUBJECTS = {
    "tool": ("tool.name", names.TOOL_NAME),
    "agent": ("agent.name", names.AGENT_NAME, "graph.node.id"),
    "method": ("flow.node.name",),
}
_USAGE = tuple(
    (f"llm.token_count.{count}",)
    for count in (
        *("prompt", "completion", "prompt_details.cache_read", "prompt_details.cache_write"),
        "completion_details.reasoning",
    )
)
_METHOD = re.compile(r"\.(kickoff|_execute_core|run)$")  # the last is smolagents'
_ANSWER = "llm.output_messages.0.message"


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    stated = str(attributes.get(MARK) or _unstated_kind(span)).upper()
    if stated == "EMBEDDING" and MARK in attributes:
        return genai.read_as("embedding", span)
    if stated in ("EMBEDDING", "RERANKER"):
        return SpanFields()
    kind = _KINDS.get(stated) or next((v for k, v in _CHAINS.items() if k in attributes), "other")
    fields = genai.read_as(kind, span)
    if kind in _SUBJECTS:
        fields.subject = first_text(attributes, *_SUBJECTS[kind])[1] or fields.subject
    if kind != "tool":
        fields.usage = usage_of(attributes, _USAGE) or fields.usage
        fields.model = first_text(attributes, "llm.model_name")[1] or fields.model
        fields.provider = first_text(attributes, "llm.provider", "llm.system")[1] or fields.provider
    if kind == "llm":
        _read_call(attributes, fields)
        return fields
    if _OUTPUT in attributes:
        fields.output_key, output = first_text(attributes, _OUTPUT)
        fields.output = langchain_answer(output)
    if kind == "tool":
        if _INPUT in attributes:
            fields.arguments_key, fields.arguments = first_text(attributes, _INPUT)
        fields.outcome = crewai_outcome(fields.output) or fields.outcome
        return fields
    fields.inputs_key, fields.inputs = first_text(attributes, _INPUT, "crew_inputs", "flow_inputs")
    fields.inputs = fields.inputs or None
    if kind != "other":
        _read_crewai(span, fields)
    return fields


def _unstated_kind(span: Span) -> str:
    is_reply = "llm.token_count.completion" in span.attributes
    return genai.kind_of(span) or ("LLM" if is_reply else "EMBEDDING")


def _read_call(attributes: Attributes, fields: SpanFields) -> None:
    if not fields.model:  # a call that failed has only what it asked for
        asked = member(decoded(attributes.get("llm.invocation_parameters")), "model")
        fields.model = asked if isinstance(asked, str) else None
    fields.subject = fields.model or fields.subject
    fields.asked_for_tools |= f"{_ANSWER}.tool_calls.0.tool_call.function.name" in attributes or (
        asks_for_tools(attributes.get("llm.finish_reason"), attributes.get(f"{_ANSWER}.content"))
    )


def _read_crewai(span: Span, fields: SpanFields) -> None:
    if fields.subject == span.name:
        fields.subject = _METHOD.sub("", span.name)
    if fields.kind == "flow" and fields.subject == f"Flow_{span.attributes['flow_id']}":
        fields.subject = "Flow"  # an id for a name would make each run a crew of its own
    # One span stands for a task and for the agent that does it.
    fields.task = first_text(span.attributes, "task_name", "task_description")[1]
    if fields.task is None and "task_id" in span.attributes:
        fields.task = as_text(member(decoded(fields.output), "description", "name"))
        fields.task = None if fields.task == fields.output else fields.task
    if fields.output and span.name.endswith((".kickoff", "._execute_core", ".execute")):
        result = decoded(fields.output)
        if isinstance(result, dict) and "raw" in result:
            fields.output = as_text(result["raw"])

"""Reads MLflow Tracing, which writes every attribute as JSON text."""

from __future__ import annotations

from typing import Any

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import (
    as_text,
    asks_for_tools,
    crewai_outcome,
    decoded,
    langchain_answer,
    member,
    usage_of,
)
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.model.span import Attributes, Span

MARK = "mlflow.spanType"

_INPUTS, _OUTPUTS = "mlflow.spanInputs", "mlflow.spanOutputs"
_KINDS = {
    "LLM": "llm",
    "CHAT_MODEL": "llm",
    "TOOL": "tool",
    "AGENT": "agent",
    "TASK": "task",
    "WORKFLOW": "crew",
    "RETRIEVER": "knowledge",
    "MEMORY": "memory",
    "GUARDRAIL": "guardrail",
}
_USAGE = (
    ("input_tokens",),
    ("output_tokens",),
    ("cache_read_input_tokens",),
    ("cache_creation_input_tokens",),
    (),
)


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    stated = str(decoded(attributes[MARK])).upper()
    if stated == "EMBEDDING":
        return genai.read_as("embedding", span)
    if stated == "RERANKER":
        return SpanFields()
    kind = _KINDS.get(stated) or _chain_kind(span)
    fields = genai.read_as(kind, span)
    if kind == "tool":
        _read_tool(attributes, fields)
        return fields
    if isinstance(usage := decoded(attributes.get("mlflow.chat.tokenUsage")), dict):
        fields.usage = usage_of(usage, _USAGE)
    fields.model = as_text(decoded(attributes.get("mlflow.llm.model"))) or fields.model
    fields.provider = as_text(decoded(attributes.get("mlflow.llm.provider"))) or fields.provider
    outputs = decoded(attributes.get(_OUTPUTS))
    if kind == "llm":
        fields.model = fields.model or as_text(decoded(attributes.get("model")))
        fields.subject = fields.model or fields.subject
        _read_reply(outputs, fields)
        return fields
    if kind in ("crew", "flow"):
        fields.subject = span.name.removesuffix(".kickoff")
    elif span.name == "Task.execute_sync":  # a task with no name
        fields.subject = as_text(decoded(attributes.get("description"))) or span.name
    inputs = decoded(attributes.get(_INPUTS))
    fields.inputs_key, fields.inputs = _INPUTS, as_text(member(inputs, "inputs") or None)
    fields.output_key, fields.output = _OUTPUTS, langchain_answer(as_text(member(outputs, "raw")))
    return fields


def _chain_kind(span: Span) -> str:
    """Tell a crew, a task and a Flow apart by their attributes, since all three are chains."""
    if "agents" in span.attributes and "tasks" in span.attributes:
        return "crew"
    if "expected_output" in span.attributes:
        return "task"
    return "flow" if span.name.endswith(".kickoff") else "other"


def _read_reply(reply: Any, fields: SpanFields) -> None:
    if not isinstance(reply, dict):
        fields.asked_for_tools |= asks_for_tools(None, reply)
        return
    choices = reply.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else reply
    if isinstance(choice, dict):
        reason = choice.get("finish_reason") or choice.get("stop_reason")
        fields.asked_for_tools |= asks_for_tools(reason, member(choice.get("message"), "content"))


def _read_tool(attributes: Attributes, fields: SpanFields) -> None:
    inputs, outputs = decoded(attributes.get(_INPUTS)), decoded(attributes.get(_OUTPUTS))
    if isinstance(inputs, dict) and ("tool_args" in inputs or "agent_action" in inputs):  # CrewAI
        inputs = member(member(inputs, "tool_args", "agent_action"), "tool_input")
        outputs = member(outputs, "result")
        fields.outcome = crewai_outcome(outputs) or fields.outcome
    fields.arguments_key, fields.arguments = _INPUTS, as_text(inputs)
    fields.output_key, fields.output = _OUTPUTS, langchain_answer(as_text(outputs))

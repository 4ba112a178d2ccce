"""MLflow Tracing, which writes every attribute as JSON text."""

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
from crewtrace.ingest.facts import Facts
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


def read(span: Span) -> Facts | None:
    attributes = span.attributes
    stated = str(decoded(attributes[MARK])).upper()
    if stated == "EMBEDDING":
        return genai.read_as("embedding", span)
    if stated == "RERANKER":
        return Facts()
    kind = _KINDS.get(stated) or _chain_kind(span)
    facts = genai.read_as(kind, span)
    if kind == "tool":
        _read_tool(attributes, facts)
        return facts
    if isinstance(usage := decoded(attributes.get("mlflow.chat.tokenUsage")), dict):
        facts.usage = usage_of(usage, _USAGE)
    facts.model = as_text(decoded(attributes.get("mlflow.llm.model"))) or facts.model
    facts.provider = as_text(decoded(attributes.get("mlflow.llm.provider"))) or facts.provider
    outputs = decoded(attributes.get(_OUTPUTS))
    if kind == "llm":
        facts.model = facts.model or as_text(decoded(attributes.get("model")))
        facts.subject = facts.model or facts.subject
        _read_reply(outputs, facts)
        return facts
    if kind in ("crew", "flow"):
        facts.subject = span.name.removesuffix(".kickoff")
    elif span.name == "Task.execute_sync":  # a task with no name
        facts.subject = as_text(decoded(attributes.get("description"))) or span.name
    inputs = decoded(attributes.get(_INPUTS))
    facts.inputs_key, facts.inputs = _INPUTS, as_text(member(inputs, "inputs") or None)
    facts.output_key, facts.output = _OUTPUTS, langchain_answer(as_text(member(outputs, "raw")))
    return facts


def _chain_kind(span: Span) -> str:
    """CrewAI's crews, tasks and Flows are all chains, with their fields as attributes."""
    if "agents" in span.attributes and "tasks" in span.attributes:
        return "crew"
    if "expected_output" in span.attributes:
        return "task"
    return "flow" if span.name.endswith(".kickoff") else "other"


def _read_reply(reply: Any, facts: Facts) -> None:
    if not isinstance(reply, dict):
        facts.asked_for_tools |= asks_for_tools(None, reply)
        return
    choices = reply.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else reply
    if isinstance(choice, dict):
        reason = choice.get("finish_reason") or choice.get("stop_reason")
        facts.asked_for_tools |= asks_for_tools(reason, member(choice.get("message"), "content"))


def _read_tool(attributes: Attributes, facts: Facts) -> None:
    inputs, outputs = decoded(attributes.get(_INPUTS)), decoded(attributes.get(_OUTPUTS))
    if isinstance(inputs, dict) and ("tool_args" in inputs or "agent_action" in inputs):  # CrewAI
        inputs = member(member(inputs, "tool_args", "agent_action"), "tool_input")
        outputs = member(outputs, "result")
        facts.outcome = crewai_outcome(outputs) or facts.outcome
    facts.arguments_key, facts.arguments = _INPUTS, as_text(inputs)
    facts.output_key, facts.output = _OUTPUTS, langchain_answer(as_text(outputs))

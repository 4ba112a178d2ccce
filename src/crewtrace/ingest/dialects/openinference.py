"""OpenInference, the conventions of Arize Phoenix."""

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
from crewtrace.ingest.facts import Facts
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


def read(span: Span) -> Facts | None:
    attributes = span.attributes
    stated = str(attributes.get(MARK) or _unstated_kind(span)).upper()
    if stated == "EMBEDDING" and MARK in attributes:
        return genai.read_as("embedding", span)
    if stated in ("EMBEDDING", "RERANKER"):
        return Facts()
    kind = _KINDS.get(stated) or next((v for k, v in _CHAINS.items() if k in attributes), "other")
    facts = genai.read_as(kind, span)
    if kind in _SUBJECTS:
        facts.subject = first_text(attributes, *_SUBJECTS[kind])[1] or facts.subject
    if kind != "tool":
        facts.usage = usage_of(attributes, _USAGE) or facts.usage
        facts.model = first_text(attributes, "llm.model_name")[1] or facts.model
        facts.provider = first_text(attributes, "llm.provider", "llm.system")[1] or facts.provider
    if kind == "llm":
        _read_call(attributes, facts)
        return facts
    if _OUTPUT in attributes:
        facts.output_key, output = first_text(attributes, _OUTPUT)
        facts.output = langchain_answer(output)
    if kind == "tool":
        if _INPUT in attributes:
            facts.arguments_key, facts.arguments = first_text(attributes, _INPUT)
        facts.outcome = crewai_outcome(facts.output) or facts.outcome
        return facts
    facts.inputs_key, facts.inputs = first_text(attributes, _INPUT, "crew_inputs", "flow_inputs")
    facts.inputs = facts.inputs or None
    if kind != "other":
        _read_crewai(span, facts)
    return facts


def _unstated_kind(span: Span) -> str:
    is_reply = "llm.token_count.completion" in span.attributes
    return genai.kind_of(span) or ("LLM" if is_reply else "EMBEDDING")


def _read_call(attributes: Attributes, facts: Facts) -> None:
    if not facts.model:  # a call that failed has only what it asked for
        asked = member(decoded(attributes.get("llm.invocation_parameters")), "model")
        facts.model = asked if isinstance(asked, str) else None
    facts.subject = facts.model or facts.subject
    facts.asked_for_tools |= f"{_ANSWER}.tool_calls.0.tool_call.function.name" in attributes or (
        asks_for_tools(attributes.get("llm.finish_reason"), attributes.get(f"{_ANSWER}.content"))
    )


def _read_crewai(span: Span, facts: Facts) -> None:
    if facts.subject == span.name:
        facts.subject = _METHOD.sub("", span.name)
    if facts.kind == "flow" and facts.subject == f"Flow_{span.attributes['flow_id']}":
        facts.subject = "Flow"  # an id for a name would make each run a crew of its own
    # One span stands for a task and for the agent that does it.
    facts.task = first_text(span.attributes, "task_name", "task_description")[1]
    if facts.task is None and "task_id" in span.attributes:
        facts.task = as_text(member(decoded(facts.output), "description", "name"))
        facts.task = None if facts.task == facts.output else facts.task
    if facts.output and span.name.endswith((".kickoff", "._execute_core", ".execute")):
        result = decoded(facts.output)
        if isinstance(result, dict) and "raw" in result:
            facts.output = as_text(result["raw"])

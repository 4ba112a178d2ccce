"""Reads the attributes of Langfuse's SDK, which a span may have beside those of another dialect."""

from __future__ import annotations

import re

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.usage_details import read_usage
from crewtrace.ingest.dialects.values import (
    asks_for_tools,
    crewai_outcome,
    decoded,
    first_text,
    given_input,
    langchain_answer,
    member,
)
from crewtrace.ingest.span_fields import SpanFields, text_of
from crewtrace.model.span import Attributes, Span

MARK = "langfuse.observation.type"
MODEL = "langfuse.observation.model.name"  # with no type, it makes a generation
INPUT, OUTPUT = "langfuse.observation.input", "langfuse.observation.output"
USAGE, COST = "langfuse.observation.usage_details", "langfuse.observation.cost_details"
LEVEL, MESSAGE = "langfuse.observation.level", "langfuse.observation.status_message"
TOOL_CALLS = "langfuse.observation.tool_call_names"
# Any span of a trace may set these for the whole trace.
TRACE_NAME = "langfuse.trace.name"
TRACE_INPUT, TRACE_OUTPUT = "langfuse.trace.input", "langfuse.trace.output"
TRACE_ROW = "trace"  # the type given to a row of an export's traces, which is no observation

_KINDS = {
    "generation": "llm",
    "embedding": "embedding",
    "tool": "tool",
    "agent": "agent",
    "retriever": "knowledge",
    "guardrail": "guardrail",
}
_TOOL_REQUEST = re.compile(
    r'"(?:tool_calls|toolCalls)": ?\[\s*\{|"function_?[cC]all": ?\{'
    r'|"type": ?"(?:function_call|tool-call)"'
)


def complete(span: Span, fields: SpanFields | None) -> SpanFields:
    """Fill in what another dialect left unknown. That one is nearer to the call, so it wins."""
    attributes = span.attributes
    stated = str(attributes.get(MARK, "generation")).lower()
    if stated == TRACE_ROW:
        return SpanFields(labels_only=True)
    is_ruled_out = fields is not None and fields.kind == "other" and fields.subject is None
    if is_ruled_out or genai.is_no_call(attributes):
        return fields or SpanFields()
    model = text_of(attributes, MODEL)
    kind = _KINDS.get(stated, "other")
    if kind == "llm" and "embed" in (model or ""):  # as it typed them before it had `embedding`
        kind = "embedding"
    if fields is None or (fields.kind == "other" and kind != "other"):
        fields = genai.read_as(kind, span)
    if str(attributes.get(LEVEL)).upper() == "ERROR":
        fields.outcome = fields.outcome or "error"
    if fields.kind != "tool":
        _read_bill(attributes, model, fields)
    if fields.kind == "llm":
        answer = text_of(attributes, OUTPUT) or ""
        fields.asked_for_tools |= bool(
            attributes.get(TOOL_CALLS)
            or _TOOL_REQUEST.search(answer)
            or asks_for_tools(None, answer)
        )
        fields.refused |= genai.is_refusal(text_of(attributes, MESSAGE))
    elif fields.kind != "embedding":
        _read_content(attributes, fields)
    return fields


def _read_bill(attributes: Attributes, model: str | None, fields: SpanFields) -> None:
    fields.model = fields.model or model
    if fields.usage is None:
        read_usage(decoded(attributes.get(USAGE)), fields)
    if fields.kind in ("llm", "embedding"):
        fields.subject = fields.model or fields.subject
    elif fields.usage is None:
        return
    if fields.kind == "embedding" and fields.usage:
        fields.embedding_tokens = fields.embedding_tokens or fields.usage.input
        fields.usage = None
    if fields.cost_usd is None and isinstance(costs := decoded(attributes.get(COST)), dict):
        total = member(costs, "total")
        amounts = filter(_is_amount, map(decoded, costs.values() if total is costs else [total]))
        fields.cost_usd = float(sum(amounts)) or None  # it shows 0 for a model with no price


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e12


def _read_content(attributes: Attributes, fields: SpanFields) -> None:
    if fields.output is None and OUTPUT in attributes:
        fields.output_key, output = first_text(attributes, OUTPUT)
        fields.output = langchain_answer(output)
    if fields.kind == "tool":
        fields.outcome = fields.outcome or crewai_outcome(fields.output)
        if fields.arguments is None:
            fields.arguments_key, fields.arguments = first_text(attributes, INPUT)
    elif fields.inputs is None and INPUT in attributes:
        fields.inputs_key, fields.inputs = INPUT, given_input(text_of(attributes, INPUT))


def with_trace_labels(about: SpanFields, spans: list[Attributes]) -> SpanFields:
    """Give a run's name, inputs and output as Langfuse shows them for the trace."""

    def stated(key: str) -> str | None:
        return next((text_of(each, key) for each in spans if key in each), None)

    name, given, output = map(stated, (TRACE_NAME, TRACE_INPUT, TRACE_OUTPUT))
    labelled = SpanFields(subject=name or about.subject)
    labelled.inputs_key, labelled.inputs = about.inputs_key, about.inputs
    labelled.output_key, labelled.output = about.output_key, about.output
    if given is not None:
        labelled.inputs_key, labelled.inputs = TRACE_INPUT, given_input(given)
    if output is not None:
        labelled.output_key, labelled.output = TRACE_OUTPUT, langchain_answer(output)
    return labelled

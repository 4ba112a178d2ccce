"""Reads the OpenTelemetry GenAI conventions, with the older spellings that are still sent.

Any sender may add crewtrace's attributes for what the conventions lack, such as a tool's outcome.
The other dialects start from `read_as`, since most send some of these attributes too.
"""

from __future__ import annotations

import re
from typing import get_args

from crewtrace import conventions as names
from crewtrace.ingest.dialects.values import (
    answer_in,
    asks_for_tools,
    decoded,
    events_of,
    first_text,
    usage_of,
)
from crewtrace.ingest.span_fields import SpanFields, count_of, text_of
from crewtrace.model.span import STATUS_ERROR, Attributes, Span

_KINDS = {
    "chat": "llm",
    "text_completion": "llm",
    "completion": "llm",
    "acompletion": "llm",  # LiteLLM
    "generate_content": "llm",
    "realtime_inference": "llm",
    "call_llm": "llm",  # any-agent
    "chat.completions": "llm",  # Semantic Kernel, and the first Microsoft Agent Framework
    "chat.streaming_completions": "llm",
    "embeddings": "embedding",
    "embedding": "embedding",
    "aembedding": "embedding",  # LiteLLM
    "execute_tool": "tool",
    "execute_task": "task",
    "invoke_agent": "agent",
    "invoke_workflow": "crew",
    "retrieval": "knowledge",
    **{f"{verb}_memory": "memory" for verb in ("search", "create", "update", "upsert", "delete")},
}
_NO_CALL = ("rerank", "create_agent", "fetch_response")  # these name a model too
_NAMED_OPERATIONS = ("execute_tool ", "invoke_agent ", "invoke_workflow ")
_SUBJECTS = {
    "llm": names.REQUEST_MODEL,
    "embedding": names.REQUEST_MODEL,
    "tool": names.TOOL_NAME,
    "task": "gen_ai.task.name",
    "agent": names.AGENT_NAME,
    "crew": names.WORKFLOW_NAME,
    "flow": names.WORKFLOW_NAME,
}
_USAGE = (
    (names.INPUT_TOKENS, "gen_ai.usage.prompt_tokens"),
    (names.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens"),
    (names.CACHED_TOKENS, "gen_ai.usage.cache_read_input_tokens"),
    (
        *names.both_names(names.CACHE_WRITE_TOKENS),
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
    ),
    (names.REASONING_TOKENS, "gen_ai.usage.reasoning_tokens", "llm.usage.reasoning_tokens"),
)
# After the conventions' own names come OpenLIT's, and Pydantic AI's.
_ARGUMENTS = (names.TOOL_ARGUMENTS, "gen_ai.tool.input", "gen_ai.tool.args", "tool_arguments")
_RESULTS = (names.TOOL_RESULT, "gen_ai.tool.output", "gen_ai.tool.result", "tool_response")
_FINISH_REASONS = (
    *(names.FINISH_REASONS, "gen_ai.completion.0.finish_reason"),
    *("llm.finish_reason", "ai.response.finishReason"),
)
# OpenInference's and the Vercel AI SDK's.
_EMBEDDING_TOKENS = ("llm.token_count.prompt", "llm.token_count.total", "ai.usage.tokens")
_EMBEDDING_MODELS = ("embedding.model_name", "llm.model_name", "ai.model.id")
_OUTCOMES = get_args(names.Outcome)
_REFUSAL = re.compile(
    r"4\d\d|(\w+\.)*(RateLimit|Authentication|PermissionDenied|BadRequest|NotFound)Error"
)
_REFUSAL_MESSAGE = re.compile(r"\b(Error code|status_code): 4\d\d\b")  # as clients word it


def read(span: Span) -> SpanFields | None:
    kind = kind_of(span)
    return None if kind is None else read_as(kind, span)


def kind_of(span: Span) -> str | None:
    """Classify a span. `other` is no call, but its tokens may be the total of those inside it."""
    attributes = span.attributes
    has_usage = names.INPUT_TOKENS in attributes or "gen_ai.usage.prompt_tokens" in attributes
    if is_no_call(attributes):
        return None
    if operation := attributes.get(names.OPERATION) or attributes.get("llm.request.type"):
        operation = str(operation).strip().lower()
        if operation in _KINDS or names.OPERATION in attributes:
            return _KINDS.get(operation, "other" if has_usage else None)
    # Sent before the conventions named operations, or failed before it got its attributes.
    if span.name.startswith(_NAMED_OPERATIONS):
        return _KINDS[span.name.partition(" ")[0]]
    if names.TOOL_NAME in attributes and not has_usage:
        return "tool"
    if names.REQUEST_MODEL in attributes or names.RESPONSE_MODEL in attributes:
        return "llm"
    return "other" if has_usage else None


def is_no_call(attributes: Attributes) -> bool:
    operation = attributes.get(names.OPERATION) or attributes.get("llm.request.type")
    return bool(operation) and str(operation).strip().lower().startswith(_NO_CALL)


def read_as(kind: str, span: Span, subject: str | None = None) -> SpanFields:
    attributes = span.attributes
    subject = subject or text_of(attributes, _SUBJECTS.get(kind, names.SUBJECT))
    is_workflow = kind in ("crew", "flow")
    if not subject and is_workflow and attributes.get(names.OPERATION) == "invoke_workflow":
        subject = text_of(attributes, names.AGENT_NAME)
    if not subject:
        operation, _, rest = span.name.partition(" ")
        subject = rest if rest and operation in _KINDS else span.name
    fields = SpanFields(kind, subject)
    if names.AGENT_NAME in attributes and not is_workflow:
        fields.agent = text_of(attributes, names.AGENT_NAME)
    if kind == "tool":
        _read_tool(attributes, fields)
        return fields
    if kind == "embedding":
        _read_embedding(span, fields)
        return fields
    if kind == "llm":
        _read_call(span, fields)
    else:
        _read_content(attributes, fields)
    if kind in ("llm", "agent", "crew", "other"):
        _read_usage(attributes, fields)
    return fields


def _read_tool(attributes: Attributes, fields: SpanFields) -> None:
    fields.arguments_key, fields.arguments = first_text(attributes, *_ARGUMENTS)
    fields.output_key, fields.output = first_text(attributes, *_RESULTS)
    outcome = attributes.get(names.TOOL_OUTCOME)
    fields.outcome = outcome if outcome in _OUTCOMES else None
    fields.executions = count_of(attributes, names.TOOL_EXECUTIONS)
    fields.delegation = attributes.get(names.TOOL_DELEGATION) is True
    fields.alias = text_of(attributes, names.TOOL_ALIAS)
    if attributes.get(names.TOOL_HOSTED) is True:
        fields.hosted, fields.cost_usd = True, _stated_cost(attributes)


def _read_embedding(span: Span, fields: SpanFields) -> None:
    attributes = span.attributes
    _read_usage(attributes, fields)
    fields.usage, fields.refused = None, _was_refused(span)
    fields.embedding_tokens = count_of(attributes, *_USAGE[0], *_EMBEDDING_TOKENS)
    fields.model = fields.model or first_text(attributes, *_EMBEDDING_MODELS)[1]
    fields.subject = fields.model or fields.subject


def _read_call(span: Span, fields: SpanFields) -> None:
    attributes = span.attributes
    fields.refused = _was_refused(span)
    stated = next((attributes[key] for key in _FINISH_REASONS if attributes.get(key)), None)
    fields.finish_reason = finish_reason_of(decoded(stated))
    fields.asked_for_tools = asks_for_tools(
        attributes.get(names.FINISH_REASONS) or attributes.get("gen_ai.completion.0.finish_reason"),
        attributes.get(names.OUTPUT_MESSAGES) or attributes.get("gen_ai.completion.0.content"),
    )


def finish_reason_of(stated: object) -> str | None:
    if not stated:
        return None
    reasons = [*map(names.finish_reason, stated if isinstance(stated, list) else [stated])]
    usual = None if "interrupted" in reasons else "stop"  # the caller left before it was said
    return next((each for each in reasons if each in ("length", "content_filter")), usual)


def _was_refused(span: Span) -> bool:
    if span.attributes.get(names.REFUSED) is True:
        return True
    if span.status_code != STATUS_ERROR and names.ERROR_TYPE not in span.attributes:
        return False
    raised = (event.get("attributes", {}) for event in events_of(span))
    messages = (span.status_message, *(text_of(each, "exception.message") for each in raised))
    return bool(_REFUSAL.fullmatch(str(span.attributes.get(names.ERROR_TYPE)))) or any(
        map(is_refusal, messages)
    )


def is_refusal(message: str | None) -> bool:
    return _REFUSAL_MESSAGE.search(message or "", 0, 200) is not None


def _read_usage(attributes: Attributes, fields: SpanFields) -> None:
    fields.provider = text_of(attributes, names.PROVIDER) or text_of(attributes, "gen_ai.system")
    fields.model = text_of(attributes, names.RESPONSE_MODEL) or text_of(
        attributes, names.REQUEST_MODEL
    )
    fields.response_id = text_of(attributes, names.RESPONSE_ID)
    fields.usage = usage_of(attributes, _USAGE)
    fields.cost_usd = _stated_cost(attributes)


def _stated_cost(attributes: Attributes) -> float | None:
    cost = attributes.get(names.COST_USD)
    return float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e12 else None


def _read_content(attributes: Attributes, fields: SpanFields) -> None:
    fields.inputs_key = names.INPUTS if names.INPUTS in attributes else names.INPUT_MESSAGES
    fields.inputs = text_of(attributes, fields.inputs_key)
    if names.OUTPUT in attributes:
        fields.output_key, fields.output = names.OUTPUT, text_of(attributes, names.OUTPUT)
    elif "final_result" in attributes:  # Pydantic AI
        fields.output_key, fields.output = first_text(attributes, "final_result")
    elif (messages := text_of(attributes, names.OUTPUT_MESSAGES)) is not None:
        fields.output_key, fields.output = names.OUTPUT_MESSAGES, answer_in(messages)

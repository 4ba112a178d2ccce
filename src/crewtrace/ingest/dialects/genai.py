"""The OpenTelemetry GenAI conventions, with the older spellings that are still sent.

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
from crewtrace.ingest.facts import Facts, count_of, text_of
from crewtrace.model.span import STATUS_ERROR, Attributes, Span

_KINDS = {
    "chat": "llm",
    "text_completion": "llm",
    "completion": "llm",
    "acompletion": "llm",  # LiteLLM
    "generate_content": "llm",
    "embeddings": "embedding",
    "embedding": "embedding",
    "aembedding": "embedding",  # LiteLLM
    "execute_tool": "tool",
    "execute_task": "task",
    "invoke_agent": "agent",
    "invoke_workflow": "crew",
    "retrieval": "knowledge",
}
_NO_CALL = ("rerank", "create_agent")  # these name a model too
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
        names.CACHE_WRITE_TOKENS,
        "gen_ai.usage.cache_write.input_tokens",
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


def read(span: Span) -> Facts | None:
    kind = kind_of(span)
    return None if kind is None else read_as(kind, span)


def kind_of(span: Span) -> str | None:
    """`other` for a span that is no call, but whose tokens may be the total of those inside it."""
    attributes = span.attributes
    has_usage = names.INPUT_TOKENS in attributes or "gen_ai.usage.prompt_tokens" in attributes
    if operation := attributes.get(names.OPERATION) or attributes.get("llm.request.type"):
        operation = str(operation).strip().lower()
        if operation.startswith(_NO_CALL):
            return None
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


def read_as(kind: str, span: Span, subject: str | None = None) -> Facts:
    attributes = span.attributes
    subject = subject or text_of(attributes, _SUBJECTS.get(kind, names.SUBJECT))
    if not subject:
        operation, _, rest = span.name.partition(" ")
        subject = rest if rest and operation in _KINDS else span.name
    facts = Facts(kind, subject)
    if names.AGENT_NAME in attributes:
        facts.agent = text_of(attributes, names.AGENT_NAME)
    if kind == "tool":
        _read_tool(attributes, facts)
        return facts
    if kind == "embedding":
        _read_embedding(span, facts)
        return facts
    if kind == "llm":
        _read_call(span, facts)
    else:
        _read_content(attributes, facts)
    if kind in ("llm", "agent", "crew", "other"):
        _read_usage(attributes, facts)
    return facts


def _read_tool(attributes: Attributes, facts: Facts) -> None:
    facts.arguments_key, facts.arguments = first_text(attributes, *_ARGUMENTS)
    facts.output_key, facts.output = first_text(attributes, *_RESULTS)
    outcome = attributes.get(names.TOOL_OUTCOME)
    facts.outcome = outcome if outcome in _OUTCOMES else None
    facts.executions = count_of(attributes, names.TOOL_EXECUTIONS)
    facts.delegation = attributes.get(names.TOOL_DELEGATION) is True
    facts.alias = text_of(attributes, names.TOOL_ALIAS)
    if attributes.get(names.TOOL_HOSTED) is True:
        facts.hosted, facts.cost_usd = True, _stated_cost(attributes)


def _read_embedding(span: Span, facts: Facts) -> None:
    attributes = span.attributes
    _read_usage(attributes, facts)
    facts.usage, facts.refused = None, _was_refused(span)
    facts.embedding_tokens = count_of(attributes, *_USAGE[0], *_EMBEDDING_TOKENS)
    facts.model = facts.model or first_text(attributes, *_EMBEDDING_MODELS)[1]
    facts.subject = facts.model or facts.subject


def _read_call(span: Span, facts: Facts) -> None:
    attributes = span.attributes
    facts.refused = _was_refused(span)
    facts.finish_reason = _finish_reason(attributes)
    facts.response_id = text_of(attributes, names.RESPONSE_ID)
    facts.asked_for_tools = asks_for_tools(
        attributes.get(names.FINISH_REASONS) or attributes.get("gen_ai.completion.0.finish_reason"),
        attributes.get(names.OUTPUT_MESSAGES) or attributes.get("gen_ai.completion.0.content"),
    )


def _finish_reason(attributes: Attributes) -> str | None:
    stated = next(
        (decoded(attributes[key]) for key in _FINISH_REASONS if attributes.get(key)), None
    )
    if not stated:
        return None
    reasons = map(names.finish_reason, stated if isinstance(stated, list) else [stated])
    return next((each for each in reasons if each in ("length", "content_filter")), "stop")


def _was_refused(span: Span) -> bool:
    if span.attributes.get(names.REFUSED) is True:
        return True
    if span.status_code != STATUS_ERROR and names.ERROR_TYPE not in span.attributes:
        return False
    raised = (event.get("attributes", {}) for event in events_of(span))
    messages = (span.status_message, *(text_of(each, "exception.message") for each in raised))
    return bool(_REFUSAL.fullmatch(str(span.attributes.get(names.ERROR_TYPE)))) or any(
        _REFUSAL_MESSAGE.search(message, 0, 200) for message in messages if message
    )


def _read_usage(attributes: Attributes, facts: Facts) -> None:
    facts.provider = text_of(attributes, names.PROVIDER) or text_of(attributes, "gen_ai.system")
    facts.model = text_of(attributes, names.RESPONSE_MODEL) or text_of(
        attributes, names.REQUEST_MODEL
    )
    facts.usage = usage_of(attributes, _USAGE)
    facts.cost_usd = _stated_cost(attributes)


def _stated_cost(attributes: Attributes) -> float | None:
    cost = attributes.get(names.COST_USD)
    return float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e12 else None


def _read_content(attributes: Attributes, facts: Facts) -> None:
    facts.inputs_key = names.INPUTS if names.INPUTS in attributes else names.INPUT_MESSAGES
    facts.inputs = text_of(attributes, facts.inputs_key)
    if names.OUTPUT in attributes:
        facts.output_key, facts.output = names.OUTPUT, text_of(attributes, names.OUTPUT)
    elif "final_result" in attributes:  # Pydantic AI
        facts.output_key, facts.output = first_text(attributes, "final_result")
    elif (messages := text_of(attributes, names.OUTPUT_MESSAGES)) is not None:
        facts.output_key, facts.output = names.OUTPUT_MESSAGES, answer_in(messages)

"""Reads the spans of the Vercel AI SDK, for TypeScript."""

from __future__ import annotations

from crewtrace import conventions as names
from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import asks_for_tools, decoded, first_text, member, usage_of
from crewtrace.ingest.span_fields import SpanFields, count_of
from crewtrace.model.span import Attributes, Span
from crewtrace.model.usage import Usage

MARK = "ai.operationId"

_USAGE = (
    ("ai.usage.inputTokens", "ai.usage.promptTokens"),
    ("ai.usage.outputTokens", "ai.usage.completionTokens"),
    ("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
    ("ai.usage.inputTokenDetails.cacheWriteTokens",),
    ("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"),
)
_ARGUMENTS = ("ai.toolCall.args", "ai.toolCall.input")
_RESULTS = ("ai.toolCall.result", "ai.toolCall.output")
_LOOPS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    operation = str(attributes[MARK])
    if operation == "ai.toolCall":
        fields = genai.read_as("tool", span)
        fields.subject = first_text(attributes, "ai.toolCall.name")[1] or fields.subject
        fields.arguments_key, fields.arguments = first_text(attributes, *_ARGUMENTS)
        fields.output_key, text = first_text(attributes, *_RESULTS)
        fields.output = result if isinstance(result := decoded(text), str) else text
        return fields
    if operation.endswith(".doEmbed"):
        return genai.read_as("embedding", span)
    if not operation.startswith(_LOOPS):
        return None
    fields = genai.read_as("agent" if operation in _LOOPS else "llm", span)
    fields.usage = _with_anthropics_cache(attributes, usage_of(attributes, _USAGE) or fields.usage)
    fields.model = fields.model or first_text(attributes, "ai.model.id")[1]
    fields.provider = (first_text(attributes, "ai.model.provider")[1] or "").split(".")[0] or None
    if fields.kind == "llm":
        fields.asked_for_tools |= asks_for_tools(attributes.get("ai.response.finishReason"), None)
    else:
        fields.subject = first_text(attributes, "ai.telemetry.functionId")[1] or fields.subject
        fields.inputs_key, fields.inputs = first_text(attributes, "ai.prompt")
        answers = "ai.response.text", "ai.response.object"
        fields.output_key, fields.output = first_text(attributes, *answers)
    return fields


def _with_anthropics_cache(attributes: Attributes, usage: Usage | None) -> Usage | None:
    """Add the cache to the input. Before version 6, only the provider's metadata has the writes."""
    if usage is None or usage.input is None or usage.cache_write is not None:
        return usage
    metadata = decoded(attributes.get("ai.response.providerMetadata"))
    stated = member(metadata, "anthropic")
    if stated is metadata or not isinstance(stated, dict):
        return usage
    stated |= stated["usage"] if isinstance(stated.get("usage"), dict) else {}
    uncached = count_of(stated | attributes, "input_tokens", *_USAGE[0], names.INPUT_TOKENS) or 0
    read = count_of(stated, "cache_read_input_tokens", "cacheReadInputTokens") or usage.cached
    written = count_of(stated, "cacheCreationInputTokens")
    whole = uncached + (read or 0) + (written or 0)
    return usage._replace(input=whole, cached=read, cache_write=written)

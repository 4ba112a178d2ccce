"""The Vercel AI SDK, for TypeScript."""

from __future__ import annotations

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import asks_for_tools, decoded, first_text, usage_of
from crewtrace.ingest.facts import Facts
from crewtrace.model.span import Span

MARK = "ai.operationId"

_USAGE = (
    ("ai.usage.inputTokens", "ai.usage.promptTokens"),
    ("ai.usage.outputTokens", "ai.usage.completionTokens"),
    ("ai.usage.cachedInputTokens",),
    (),
    ("ai.usage.reasoningTokens",),
)
_ARGUMENTS = ("ai.toolCall.args", "ai.toolCall.input")
_RESULTS = ("ai.toolCall.result", "ai.toolCall.output")
_LOOPS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")


def read(span: Span) -> Facts | None:
    attributes = span.attributes
    operation = str(attributes[MARK])
    if operation == "ai.toolCall":
        facts = genai.read_as("tool", span)
        facts.subject = first_text(attributes, "ai.toolCall.name")[1] or facts.subject
        facts.arguments_key, facts.arguments = first_text(attributes, *_ARGUMENTS)
        facts.output_key, text = first_text(attributes, *_RESULTS)
        facts.output = result if isinstance(result := decoded(text), str) else text
        return facts
    if operation.endswith(".doEmbed"):
        return genai.read_as("embedding", span)
    if not operation.startswith(_LOOPS):
        return None
    facts = genai.read_as("agent" if operation in _LOOPS else "llm", span)
    facts.usage = usage_of(attributes, _USAGE) or facts.usage
    facts.model = facts.model or first_text(attributes, "ai.model.id")[1]
    facts.provider = (first_text(attributes, "ai.model.provider")[1] or "").split(".")[0] or None
    if facts.kind == "llm":
        facts.asked_for_tools |= asks_for_tools(attributes.get("ai.response.finishReason"), None)
    else:
        facts.subject = first_text(attributes, "ai.telemetry.functionId")[1] or facts.subject
        facts.inputs_key, facts.inputs = first_text(attributes, "ai.prompt")
        answers = "ai.response.text", "ai.response.object"
        facts.output_key, facts.output = first_text(attributes, *answers)
    return facts

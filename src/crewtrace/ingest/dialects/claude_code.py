"""Reads the spans of Claude Code, and of the Claude Agent SDK, which runs it."""

from __future__ import annotations

import re

from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.usage_details import read_usage
from crewtrace.ingest.dialects.values import asks_for_tools, events_of, first_text
from crewtrace.ingest.span_fields import SpanFields, text_of
from crewtrace.model.span import Span, json_text

_PREFIX = "claude_code."
_SCOPE = "com.anthropic.claude_code"
_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
_SOME_ARGUMENTS = {"full_command": "command", "file_path": "file_path"}
_HEADING = re.compile(r"\[[A-Z ]+(: [^\]\n]*)?\]\n")  # as in [TOOL INPUT: Bash]


def describes(span: Span) -> bool:
    """Tell its spans by name. A backend may rename a tool's span after the tool."""
    if span.name.startswith(_PREFIX):
        return True
    return "tool_name" in span.attributes and (
        _SCOPE in span.origin or span.attributes.get("span.type") == "tool"
    )


def read(span: Span) -> SpanFields:
    attributes = span.attributes
    step = span.name.removeprefix(_PREFIX) if span.name.startswith(_PREFIX) else "tool"
    outcome = "error" if str(attributes.get("success")).lower() == "false" else None
    if step == "interaction":
        fields = genai.read_as("agent", span, "Claude Code")
        if fields.inputs is None:
            fields.inputs_key, fields.inputs = first_text(attributes, "user_prompt")
    elif step == "llm_request":
        fields = _call(span)
        fields.outcome = outcome
    elif step == "tool":
        fields = _tool(span)
    elif step == "tool.blocked_on_user" and attributes.get("decision") == "reject":
        fields = SpanFields(parent_outcome="blocked")
    else:
        fields = SpanFields(parent_outcome=outcome if step == "tool.execution" else None)
    return fields


def _call(span: Span) -> SpanFields:
    attributes = span.attributes
    fields = genai.read_as("llm", span)
    fields.subject = fields.model = fields.model or text_of(attributes, "model")
    read_usage({key: attributes.get(key) for key in _USAGE}, fields, cache_apart=True)
    fields.asked_for_tools |= asks_for_tools(attributes.get("stop_reason"), None)
    fields.refused |= str(attributes.get("status_code")).startswith("4")
    return fields


def _tool(span: Span) -> SpanFields:
    attributes = span.attributes
    fields = genai.read_as("tool", span, text_of(attributes, "tool_name"))
    if (given := text_of(attributes, "tool_input")) is not None:
        fields.arguments_key, fields.arguments = "tool_input", _HEADING.sub("", given, 1)
        fields.arguments_cut = attributes.get("tool_input_truncated") is True
    elif fields.arguments is None:
        some = {name: attributes[key] for key, name in _SOME_ARGUMENTS.items() if key in attributes}
        fields.arguments, fields.arguments_cut = json_text(some) if some else None, bool(some)
    for event in events_of(span):
        if event.get("name") == "tool.output" and fields.output is None:
            fields.output = first_text(event.get("attributes", {}), "output", "content")[1]
    return fields

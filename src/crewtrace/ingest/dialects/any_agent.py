"""Reads Mozilla's any-agent: the GenAI conventions, with its own names for a call and an output."""

from __future__ import annotations

import re

from crewtrace import conventions as names
from crewtrace.ingest.dialects import genai
from crewtrace.ingest.dialects.values import first_text
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.model.span import Span

MARK, OLD_MARK = "gen_ai.output", "genai.output"

_TOOL_REQUEST = re.compile(r'\s*\[\s*\{\s*"(tool\.name|function)"')


def read(span: Span) -> SpanFields | None:
    if (fields := genai.read(span)) is None:
        return None
    key, output = first_text(span.attributes, MARK, OLD_MARK)
    if fields.kind == "llm":
        # Some frameworks give the answer by calling a tool that never runs.
        is_answer = re.search(r'name": ?"final_(answer|output)"', output or "")
        fields.asked_for_tools |= bool(_TOOL_REQUEST.match(output or "")) and not is_answer
    elif fields.output is None and names.OUTPUT not in span.attributes:
        fields.output_key, fields.output = key, output
    return fields

"""Interprets spans, with one module for each way of describing agents in them.

A dialect's MARK is an attribute that only its spans have. Its `read(span)` returns the span's
fields, or None to leave the span to the GenAI conventions.
"""

from __future__ import annotations

import re

from crewtrace import conventions as names
from crewtrace.ingest.dialects import (
    adk,
    any_agent,
    claude_code,
    crewai,
    genai,
    langfuse,
    langsmith,
    mlflow,
    monocle,
    openinference,
    openlit,
    own,
    strands,
    traceloop,
    vercel,
)
from crewtrace.ingest.dialects.values import unwrap_arguments
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.model.span import Span

_DIALECTS = (  # the most particular first
    (names.KIND, own.read),
    (crewai.MARK, crewai.read),
    (openinference.MARK, openinference.read),
    (mlflow.MARK, mlflow.read),
    (traceloop.MARK, traceloop.read),
    (traceloop.CREW_MARK, traceloop.read),
    (openlit.MARK, openlit.read),
    (adk.MARK, adk.read),
    (vercel.MARK, vercel.read),
    (langsmith.MARK, langsmith.read),
    (strands.MARK, strands.read),
    (monocle.MARK, monocle.read),
    (any_agent.MARK, any_agent.read),
    (any_agent.OLD_MARK, any_agent.read),
    (openinference.USAGE_MARK, openinference.read),
)
_SUMMARIES = ("execute_tool (merged", "tool failure")  # of calls, by Google's ADK and by CrewAI
_DELEGATION = re.compile(
    r"\s*(delegate[ _]work[ _]to[ _]co-?worker|ask[ _]question[ _]to[ _]co-?worker)\s*", re.I
)


def fields_of(span: Span) -> SpanFields:
    fields = _read(span)
    if langfuse.MARK in span.attributes or langfuse.MODEL in span.attributes:
        fields = langfuse.complete(span, fields)
    if fields is None:
        return SpanFields()
    if fields.kind == "tool":
        fields.delegation |= _DELEGATION.fullmatch(fields.subject or "") is not None
        if not fields.own:
            if span.name.startswith(_SUMMARIES):
                return SpanFields()
            unwrap_arguments(fields)
    return fields


def _read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    for mark, read in _DIALECTS:
        if mark in attributes and (fields := read(span)) is not None:
            return fields
    if claude_code.describes(span):
        return claude_code.read(span)
    if names.ERROR_TYPE in attributes and openlit.SCOPE_MARK in span.origin:
        return openlit.read(span)
    return genai.read(span)

"""Reads crewtrace's spans: the GenAI conventions, and what those have no words for."""

from __future__ import annotations

from typing import get_args

from crewtrace import conventions as names
from crewtrace.ingest.dialects import genai
from crewtrace.ingest.span_fields import SpanFields, count_of, text_of
from crewtrace.model.span import Span

_KINDS = frozenset(get_args(names.Kind))


def read(span: Span) -> SpanFields | None:
    attributes = span.attributes
    kind = attributes.get(names.KIND, "")
    if type(kind) is not str or kind not in _KINDS:
        return None
    fields = genai.read_as(kind, span, text_of(attributes, names.SUBJECT))
    fields.own = True
    if kind in ("llm", "embedding"):
        fields.model = fields.model or fields.subject
        fields.refused = attributes.get(names.REFUSED) is True
        fields.executions = 0 if attributes.get(names.REUSED) is True else None
    elif kind == "step":
        fields.step = count_of(attributes, names.STEP_NUMBER)
    elif kind != "tool":
        fields.skipped = attributes.get(names.SKIPPED) is True
        fields.retry = attributes.get(names.RETRY) is True
        fields.route = text_of(attributes, names.ROUTE)
    return fields

"""crewtrace's spans: the GenAI conventions, and what those have no words for."""

from __future__ import annotations

from typing import get_args

from crewtrace import conventions as names
from crewtrace.ingest.dialects import genai
from crewtrace.ingest.facts import Facts, count_of, text_of
from crewtrace.model.span import Span

_KINDS = frozenset(get_args(names.Kind))


def read(span: Span) -> Facts | None:
    attributes = span.attributes
    kind = attributes.get(names.KIND, "")
    if type(kind) is not str or kind not in _KINDS:
        return None
    facts = genai.read_as(kind, span, text_of(attributes, names.SUBJECT))
    facts.own = True
    if kind in ("llm", "embedding"):
        facts.model = facts.model or facts.subject
        facts.refused = attributes.get(names.REFUSED) is True
    elif kind == "step":
        facts.step = count_of(attributes, names.STEP_NUMBER)
    elif kind != "tool":
        facts.skipped = attributes.get(names.SKIPPED) is True
        facts.retry = attributes.get(names.RETRY) is True
        facts.route = text_of(attributes, names.ROUTE)
    return facts

"""Defines what a dialect reads from a span, in terms that all dialects share."""

from __future__ import annotations

from dataclasses import dataclass

from crewtrace.model.span import Attributes, json_text
from crewtrace.model.usage import Usage

_MOST = 2**31 - 1  # no real count is larger, and sums of these cannot overflow


@dataclass(slots=True)
class SpanFields:
    kind: str = "other"
    subject: str | None = None
    own: bool = False  # crewtrace made the span, so it repeats no other
    agent: str | None = None  # named by the span itself; an enclosing agent span comes first
    task: str | None = None  # on an agent's span that stands for its task as well
    coworker: str | None = None  # who made this call, having no span; "" when that is unknown
    step: int | None = None
    skipped: bool = False
    retry: bool = False
    route: str | None = None
    labels_only: bool = False  # it describes the trace, and stands for no work in it

    provider: str | None = None
    model: str | None = None
    usage: Usage | None = None
    usage_short: bool = False  # a stated total is larger than the input and output together
    maybe_repeated: bool = False  # tokens were left out, since another span may state them too
    cost_usd: float | None = None
    refused: bool = False
    asked_for_tools: bool = False
    finish_reason: str | None = None  # length, content_filter or stop
    embedding_tokens: int | None = None  # kept apart from `usage`, which is in the token totals
    response_id: str | None = None
    running_total: str | None = None  # whose, when the usage includes that of its earlier spans

    outcome: str | None = None
    parent_outcome: str | None = None  # on a step of a tool call, which shows how the call ended
    executions: int | None = None
    delegation: bool = False
    alias: str | None = None
    hosted: bool = False

    # Content, and the attribute it came from.
    arguments: str | None = None
    arguments_key: str | None = None
    arguments_cut: bool = False
    output: str | None = None
    output_key: str | None = None
    inputs: str | None = None
    inputs_key: str | None = None


def text_of(attributes: Attributes, key: str) -> str | None:
    """Return an attribute as text, with anything structured as JSON."""
    value = attributes.get(key)
    return value if value is None or type(value) is str else json_text(value)


def count_of(attributes: Attributes, *keys: str) -> int | None:
    """Return the first of these that is a count. Counts come as strings and floats too."""
    for key in keys:
        if key not in attributes:
            continue
        value = attributes[key]
        if type(value) is bool:
            continue
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            continue
        if 0 <= number <= _MOST:
            return round(number)
    return None

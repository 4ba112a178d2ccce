"""Defines a span as readers of the store see it. `model.span` has the span as it was sent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(slots=True)
class StoredSpan:
    """One span of a run. The store's migrations say what each field means."""

    run_id: str
    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    kind: str
    subject: str | None
    status: str
    error: str | None
    start_ns: int
    end_ns: int | None
    agent: str | None
    task: str | None
    step: int | None
    retry: bool
    route: str | None
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    embedding_tokens: int | None
    cost_usd: float | None
    refused: bool
    finish_reason: str | None
    outcome: str | None
    executions: int | None
    alias: str | None
    hosted: bool
    arguments: str | None
    arguments_cut: bool
    output: str | None
    output_cut: bool


class StoredToolCall(NamedTuple):
    """One attempt to use a tool."""

    run_id: str
    tool: str | None
    outcome: str | None  # None if it never ended
    delegation: bool
    start_ns: int
    end_ns: int | None
    arguments: str | None  # JSON
    arguments_cut: bool
    arguments_digest: int | None
    result: str | None
    result_cut: bool
    error: str | None

    @property
    def succeeded(self) -> bool:
        return self.outcome in ("ok", "cached")

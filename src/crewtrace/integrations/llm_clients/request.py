"""Records one request to a provider: a span, and a row of `llm_calls` or `embedding_calls`."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crewtrace import conventions as names
from crewtrace import pricing
from crewtrace.integrations import steps
from crewtrace.integrations.llm_clients import hosted, messages, providers
from crewtrace.integrations.llm_clients.answers import Completion
from crewtrace.integrations.missed_calls import MissedCallDetector
from crewtrace.model.usage import Usage
from crewtrace.tracing.faults import swallow
from crewtrace.tracing.spans import LiveSpan

listeners: list[Callable[[LlmRequest], None]] = []  # told of each request once it has ended


class Outgoing(NamedTuple):
    """A request about to be sent. The model and provider are those that its address names."""

    dialect: providers.Dialect
    body: Any  # JSON, as bytes or parsed
    model: str | None = None
    provider: str | None = None

    def json(self) -> Any:
        try:
            return json.loads(self.body) if isinstance(self.body, bytes | str) else self.body
        except ValueError:
            return None


@dataclass
class LlmRequest:
    span: LiveSpan
    model: str | None
    prompt: Any
    dialect: providers.Dialect | None = None
    provider: str | None = None
    carried: Any = None  # the messages that were really sent, where they may not be the prompt
    chunks: list[bytes] = field(default_factory=list)  # the reply as it arrived over HTTP,
    events: providers.Events = field(default_factory=list)  # or as an SDK parsed it,
    answer: Completion = field(default_factory=Completion)  # or as the LLM class reported it
    error: BaseException | None = None
    status: int | None = None
    refused: bool = False
    done: bool = False
    is_direct: bool = False  # made with no LLM class, so no call will record it

    def end(self) -> None:
        """Note that nothing more of the reply will arrive."""
        self.done = True
        if self.is_direct:
            self.record()

    def record(self) -> None:
        """Write the answer and its usage to the span, and end it. Nothing else does so."""
        if self.span.ended:
            return
        try:
            if self.dialect and not self.refused:
                self.answer = self.dialect(
                    self.events or providers.events_in(b"".join(self.chunks))
                )
            self._describe(self.answer)
        except Exception as error:
            swallow(error, "recording a model's answer")
            if self.span.run:
                self.span.run.missed_kinds.add("tool")  # the reply may have told of hosted tools
        if self.span.kind == "llm":
            self._record_prompt()
        if self.error is not None:
            self.span.end(self.error)
        elif self.refused:
            self.span.set({names.ERROR_TYPE: str(self.status)})
            self.span.end(f"HTTP {self.status}")
        else:
            self.span.end()
        hosted.record(self.answer, self.span, self.model, self.provider)
        for listener in listeners:
            listener(self)

    def _record_prompt(self) -> None:
        try:
            prompt = messages.sent(self.prompt)
            self.span.set({names.INPUT_MESSAGES: prompt})
            if self.span.run:
                shown = messages.sent(self.carried) if self.carried else prompt
                MissedCallDetector.of(self.span.run).saw_request(
                    shown, messages.received(self.answer) or ()
                )
        except Exception as error:
            if self.error is None:  # or the caller's messages were bad, and the caller is told
                swallow(error, "recording a prompt")

    def _describe(self, answer: Completion) -> None:
        tokens = answer.usage.attributes()
        own_cost = self._own_cost(answer.usage) if tokens else None
        tier = None if answer.service_tier in names.LIST_PRICE_TIERS else answer.service_tier
        self.span.set(
            {
                **tokens,
                names.COST_USD: answer.cost_usd if own_cost is None else own_cost,
                **dict.fromkeys(names.both_names(names.SERVICE_TIER), tier),
                names.REFUSED: self.refused or None,
                names.RESPONSE_MODEL: answer.model,
                names.RESPONSE_ID: answer.id,
                names.FINISH_REASONS: answer.finish_reasons or None,
            }
        )
        self.span.set({names.OUTPUT_MESSAGES: messages.received(answer)})
        if answer.text or answer.reasoning or answer.tools:
            steps.model_answered(self.span, answer.text or None, answer.reasoning or None)

    def _own_cost(self, usage: Usage) -> float | None:
        rates = pricing.own_rates(self.model, self.answer.model)
        output = 0 if self.span.kind == "embedding" else usage.output
        if rates is None or usage.input is None or output is None:
            return None
        cached, written = usage.cached or 0, usage.cache_write or 0
        return rates.cost(usage.input, output, cached, written, usage.hour_cache_write or 0)

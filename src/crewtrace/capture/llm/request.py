"""One request to a provider: one span, and one row of `llm_calls`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from crewtrace import conventions as names
from crewtrace import pricing
from crewtrace.capture import steps
from crewtrace.capture.llm import dialects, messages
from crewtrace.capture.llm.answers import Answer, Usage
from crewtrace.recording.faults import swallow
from crewtrace.recording.spans import LiveSpan


@dataclass
class Request:
    span: LiveSpan
    model: str | None
    prompt: Any
    dialect: dialects.Dialect | None = None
    chunks: list[bytes] = field(default_factory=list)  # the reply as it arrived over HTTP,
    events: dialects.Events = field(default_factory=list)  # or as an SDK parsed it,
    answer: Answer = field(default_factory=Answer)  # or as the LLM class reported it
    error: BaseException | None = None
    status: int | None = None
    refused: bool = False
    done: bool = False
    is_direct: bool = False  # made with no LLM class, so no call will record it

    def end(self) -> None:
        """Nothing more of the reply will arrive."""
        self.done = True
        if self.is_direct:
            self.record()

    def record(self) -> None:
        """The one place where an answer and its usage reach a span."""
        if self.span.ended:
            return
        try:
            if self.dialect and not self.refused:
                self.answer = self.dialect(self.events or dialects.events_in(b"".join(self.chunks)))
            self._describe(self.answer)
        except Exception as error:
            swallow(error, "recording a model's answer")
        try:
            self.span.set({names.INPUT_MESSAGES: messages.sent(self.prompt)})
        except Exception as error:
            swallow(error, "recording a prompt")
        if self.error is not None:
            self.span.end(self.error)
        elif self.refused:
            self.span.set({names.ERROR_TYPE: str(self.status)})
            self.span.end(f"HTTP {self.status}")
        else:
            self.span.end()

    def _describe(self, answer: Answer) -> None:
        tokens = answer.usage.attributes()
        self.span.set(
            {
                **tokens,
                names.COST_USD: self._own_cost(answer.usage) if tokens else None,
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
        if rates is None or usage.input is None or usage.output is None:
            return None
        return rates.cost(usage.input, usage.output, usage.cached or 0, usage.cache_write or 0)

"""Follows one `call` or `acall` in progress, and the requests that it makes.

A call opens a span at once. Its first request takes that span, and so does a call that it
delegates to, which is why a wrapper or `super().call` adds no row. Further requests get sibling
spans. A call that shows neither is itself the request.
"""

from __future__ import annotations

import sys
from operator import attrgetter
from typing import Any

from opentelemetry.context import Context, create_key

from crewtrace import conventions as names
from crewtrace.integrations import steps
from crewtrace.integrations.llm_clients import messages, models, providers
from crewtrace.integrations.llm_clients.answers import Completion, get
from crewtrace.integrations.llm_clients.refusals import is_refusal
from crewtrace.integrations.llm_clients.request import LlmRequest, Outgoing
from crewtrace.integrations.patches import Function
from crewtrace.tracing import context, spans
from crewtrace.tracing.faults import warn_once
from crewtrace.tracing.spans import LiveSpan

_ACTIVE = create_key("crewtrace.model_call")
_was_refused = attrgetter("refused")


class LlmInvocation:
    def __init__(
        self, llm: object, prompt: Any, outer: LlmInvocation | None, method: Function
    ) -> None:
        models.remember_keys(llm)
        self.llm, self.method = llm, method
        self.model = models.model_of(llm)
        self.reports: list[Completion] = []  # what the class told CrewAI of each request
        self.finished = False
        self.native = models.is_native(method)
        self.is_crewais = str(method.__module__).startswith("crewai.")
        self.prompt = list(prompt) if isinstance(prompt, list) else prompt
        self._handling = sys.exc_info()[1]
        self._requests: list[LlmRequest] = []
        self.is_outermost = outer is None
        self._delegated: list[LlmInvocation] = []
        self._provider = models.provider_of(llm)
        self._surroundings: Context = outer._surroundings if outer else context.present()
        self._step: LiveSpan | None = outer._step if outer else steps.parent_of_model_call()
        self._spare: list[LiveSpan] = []  # a list, so that one thread alone can take the span
        if outer is None:
            spans.note_call("llm")
        else:
            outer._delegated.append(self)
            self._spare = outer._spare
        self.span = self._take_span()
        self._spare = [self.span]
        self.span.notes.setdefault("call", self)  # for its threads, which have only the span

    def context(self) -> Context:
        return self.span.context({_ACTIVE: self})

    def begin_request(self, outgoing: Outgoing) -> LlmRequest:
        prompt = self.prompt
        if self._requests and (last := self._requests[-1]).refused and not last.span.ended:
            self._requests.pop()  # a retry: what was refused cost nothing and gets no row
            span, prompt = last.span, last.prompt
        else:
            if self._requests:
                prompt = messages.in_body(outgoing.json()) or prompt
            for request in self._requests:
                if request.done:
                    request.record()
            span = self._take_span()
        request = LlmRequest(span, self.model, prompt, outgoing.dialect)
        if not self.is_crewais:  # a class of the user's may send more than it was given
            request.carried = messages.in_body(outgoing.json())
        return self._add(request)

    def requests(self) -> list[LlmRequest]:
        """List its own requests, and those of the calls that it delegated to."""
        return self._requests + [each for inner in self._delegated for each in inner.requests()]

    def passed_on(self) -> list[LlmInvocation]:
        """List the calls that it delegated to, unless it also made a request of its own."""
        return [] if self._requests else self._delegated

    def add_request(self, answer: Completion, model: str | None) -> LlmRequest:
        """Add a request that was not watched."""
        return self._add(LlmRequest(self._take_span(), model, self.prompt, answer=answer))

    def _add(self, request: LlmRequest) -> LlmRequest:
        if not self.is_outermost:  # the span may have been opened for another model
            request.span.set({names.SUBJECT: self.model, names.REQUEST_MODEL: self.model})
        request.provider = self._provider
        request.span.set({names.PROVIDER: self._provider})
        self._requests.append(request)
        return request

    def finish(self, result: Any, error: BaseException | None) -> None:
        self.finished = True
        if self.span.notes.get("call") is self:
            del self.span.notes["call"]
        try:
            if not self._requests and not self._delegated:
                self._stand_in_for_unseen_requests(result, error)
            elif self.reports and not self._delegated and all(map(_was_refused, self._requests)):
                self._stand_in_for_unseen_requests(result, error)  # a fallback elsewhere answered
            if self._requests and error is not None:
                self._requests[-1].error = error
        finally:
            for request in self._requests:
                request.record()
            for span in self._spare:
                span.end(error)

    def _stand_in_for_unseen_requests(self, result: Any, error: BaseException | None) -> None:
        if self.native and error is None:
            warn_once(
                "unseen model request",
                f"cannot see the requests of {type(self.llm).__name__}, so their tokens are "
                "stored as unknown. Upgrade crewtrace, unless its client is a mock.",
            )
        # The native classes' own counts leave out cache reads, or thoughts.
        for reported in (None if self.native else self.reports) or [Completion()]:
            request = self.add_request(reported, self.model)
        if error is None:
            said = messages.answer_from(result)
            request.answer.text, request.answer.tools = said.text, said.tools
        else:
            request.refused = not self.reports and is_refusal(error, self._handling)

    def _take_span(self) -> LiveSpan:
        if self._spare:
            try:
                return self._spare.pop()
            except IndexError:  # another thread was quicker
                pass
        subject = self.model or type(self.llm).__name__
        return spans.start("llm", subject, parent=self._step, within=self._surroundings)


def active() -> LlmInvocation | None:
    """Return the call whose own code is running. A tool or crew that it runs is not its own."""
    held = context.present()
    span = spans.current(held)
    call = held.get(_ACTIVE) or (span and span.notes.get("call"))
    if isinstance(call, LlmInvocation) and not call.finished and span is call.span:
        return call
    return None


def refuse_if_stopped() -> None:
    """Raise the guard's stop before a model call costs anything. One under way may finish."""
    span = spans.current()
    is_guarded = span and span.run and span.run.guards and not active()
    if is_guarded and span and span.run and (stop := span.run.stop_before("llm", span)):
        raise stop from None


def direct_request(outgoing: Outgoing, beside: LiveSpan | None = None) -> LlmRequest:
    """Begin a request that no LLM class makes: embeddings, a provider's SDK or LiteLLM."""
    body = outgoing.json()
    model = get(body, "model") or outgoing.model
    if outgoing.dialect is providers.embeddings:
        span, prompt = spans.start("embedding", model or "unknown"), None
    else:
        refuse_if_stopped()
        span = spans.start("llm", model or "unknown", parent=beside.parent if beside else None)
        prompt = messages.in_body(body)
    span.set({names.PROVIDER: outgoing.provider})
    request = LlmRequest(span, model, prompt or (), outgoing.dialect, is_direct=True)
    request.provider = outgoing.provider
    return request

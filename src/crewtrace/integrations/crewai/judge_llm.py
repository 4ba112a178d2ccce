"""Makes the judge's calls to a model, through CrewAI, and out of sight of capture."""

from __future__ import annotations

import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

from crewai import LLM
from crewai.events import crewai_event_bus
from crewai.llms.providers.openai.completion import OpenAICompletion
from crewai.utilities.pydantic_schema_utils import generate_model_description
from opentelemetry import context, trace
from pydantic import BaseModel

from crewtrace.conventions import finish_reason
from crewtrace.integrations.llm_clients.models import model_of, provider_of, remember_keys
from crewtrace.judges import spend
from crewtrace.judges.endpoint import JudgeEndpoint
from crewtrace.model.run import Spend
from crewtrace.rules.judge_question import NoJudgement
from crewtrace.tracing.record import SpanRecord
from crewtrace.tracing.spans import LiveSpan

_NO_KEY = "none"  # clients refuse to start without a key, and would look for the user's own
_JUDGING = context.create_key("crewtrace.judging")
_CUT_OFF = {
    "length": "a token limit",
    "incomplete": "the provider",
    "content_filter": "a content filter",
}
# What an endpoint answers to a schema that it cannot take. Some local servers just fail.
_REFUSALS = (400, 415, 422, 500, 501)

Form = type[BaseModel] | None


class Caller:
    """Gives a model's reply to messages, on any number of threads.

    It asks at temperature 0 and in the reply's form, until it learns that either is refused.
    """

    def __init__(self, endpoint: JudgeEndpoint, pay: Callable[[Spend], None]) -> None:
        _keep_quiet()
        self._endpoint, self._pay = endpoint, pay
        self._temperature: float | None = 0
        self._takes_forms = True
        self._building = threading.Lock()
        # An LLM keeps only a running total, so each serves one call at a time.
        self._idle: dict[tuple[float | None, Form], list[Any]] = defaultdict(list)

    def __call__(self, messages: list[dict[str, str]], form: Form = None) -> str:
        endings: list[str] = []
        token = context.attach(context.set_value(_JUDGING, endings, _unrecorded()))
        try:
            text = self._as_accepted(
                messages, self._temperature, form if self._takes_forms else None
            )
        finally:
            context.detach(token)
        if cause := endings and _CUT_OFF.get(endings[-1]):
            raise NoJudgement(
                f"the judge's reply was cut off by {cause}, so it has no verdict. Raise the "
                "server's limit, or name another model"
            )
        return text

    def _as_accepted(self, messages: Any, temperature: float | None, form: Form) -> str:
        try:
            return self._reply(messages, temperature, form)
        except Exception as error:
            # Reasoning models refuse a temperature. An error that names the form may quote a reply.
            is_quoting = form and form.__name__ in str(error)
            if temperature is not None and "temperature" in str(error) and not is_quoting:
                self._temperature = None
                return self._as_accepted(messages, None, form)
            if not (form and _may_be_the_form(error)):
                raise
        text = self._as_accepted(messages, temperature, None)
        self._takes_forms = False  # only now is it clear that nothing else was at fault
        return text

    def _reply(self, messages: Any, temperature: float | None, form: Form) -> str:
        with self._building:
            spare = self._idle[temperature, form]
            llm = spare.pop() if spare else _llm(self._endpoint, temperature, form)
            remember_keys(llm)
        before, reply = _counts(llm), None
        try:
            reply = llm.call(messages) or ""
            return reply.model_dump_json() if isinstance(reply, BaseModel) else str(reply)
        finally:
            # A reply that does not fit the form makes some clients raise, but it was billed.
            used = [now - then for now, then in zip(_counts(llm), before, strict=True)]
            if reply is not None or any(used):
                model = model_of(llm) or self._endpoint.model
                self._pay(spend.priced(model, provider_of(llm), *used))
            spare.append(llm)


def _llm(endpoint: JudgeEndpoint, temperature: float | None, form: Form) -> Any:
    llm: Any = LLM(**_settings(endpoint), temperature=temperature)
    if form:
        # Given a class, this client would pick any JSON out of a reply in words, and drop the rest.
        is_openai = isinstance(llm, OpenAICompletion)
        llm.response_format = generate_model_description(form) if is_openai else form
    return llm


def _may_be_the_form(error: Exception) -> bool:
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return status in _REFUSALS or isinstance(error, ValueError)


def is_judging() -> bool:
    return context.get_value(_JUDGING) is not None


def _counts(llm: Any) -> tuple[int, int, int]:
    total = llm.get_token_usage_summary()
    return total.prompt_tokens, total.completion_tokens, total.cached_prompt_tokens


@cache
def _keep_quiet() -> None:
    """Hide a judge's calls from CrewAI's listeners, which would count them and print errors.

    It is never undone, since a call that ran out of time may fail at any moment after.
    """

    def emit(*args: Any, **kwargs: Any) -> Any:
        if isinstance(endings := context.get_value(_JUDGING), list):
            # The event is the only place where CrewAI says why a reply ended.
            for event in (*args, *kwargs.values()):
                if reason := getattr(event, "finish_reason", None):
                    endings.append(finish_reason(reason))
            return None
        return type(crewai_event_bus).emit(crewai_event_bus, *args, **kwargs)

    vars(crewai_event_bus)["emit"] = emit
    logging.getLogger().addFilter(lambda _entry: not is_judging())


def _unrecorded() -> context.Context:
    """Return a context whose span has no run and no writer, so that none under it is recorded."""
    record = SpanRecord(
        trace_id="1" * 32,
        span_id="1" * 16,
        parent_id=None,
        name="judge",
        start_ns=0,
        content="none",
        span_kind=trace.SpanKind.INTERNAL,
    )
    return LiveSpan(record, "other", "judge", parent=None, run=None, writer=None).context()


def _settings(endpoint: JudgeEndpoint) -> dict[str, Any]:
    settings: dict[str, Any] = {"model": endpoint.model, "timeout": endpoint.timeout_s}
    if endpoint.base_url is None:
        return settings
    settings["base_url"] = endpoint.base_url
    if "/" not in endpoint.model or endpoint.model.startswith("openai/"):
        # CrewAI would pass a name that OpenAI does not use to LiteLLM, which may not be installed.
        settings |= {"model": endpoint.model.removeprefix("openai/"), "provider": "openai"}
        settings["api_key"] = os.environ.get("OPENAI_API_KEY") or _NO_KEY
    if not endpoint.may_have_keys:
        settings["api_key"] = _NO_KEY
    return settings

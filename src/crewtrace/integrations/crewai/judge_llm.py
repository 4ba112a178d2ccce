"""Makes the judge's calls to a model, through CrewAI, and out of sight of capture."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from crewai import LLM
from crewai.events import crewai_event_bus
from opentelemetry import context, trace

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


def caller(endpoint: JudgeEndpoint, pay: Callable[[Spend], None]) -> Callable[[Any], str]:
    """Make a function from messages to the reply's text, for any number of threads."""
    _keep_quiet()
    building = threading.Lock()
    # By temperature. An LLM keeps only a running total, so each serves one call at a time.
    idle: dict[float | None, list[Any]] = {}

    def reply(messages: Any, temperature: float | None) -> str:
        with building:
            spare = idle.setdefault(temperature, [])
            llm = spare.pop() if spare else LLM(**_settings(endpoint), temperature=temperature)
            remember_keys(llm)
        before = _counts(llm)
        try:
            text = str(llm.call(messages) or "")
            used = (now - then for now, then in zip(_counts(llm), before, strict=True))
            pay(spend.priced(model_of(llm) or endpoint.model, provider_of(llm), *used))
            return text
        finally:
            spare.append(llm)

    def call(messages: Any) -> str:
        endings: list[str] = []
        token = context.attach(context.set_value(_JUDGING, endings, _unrecorded()))
        try:
            text = reply(messages, None if None in idle else 0)
        except Exception as error:
            if "temperature" not in str(error):  # reasoning models refuse to be given one
                raise
            text = reply(messages, None)
        finally:
            context.detach(token)
        if cause := endings and _CUT_OFF.get(endings[-1]):
            raise NoJudgement(
                f"the judge's reply was cut off by {cause}, so it has no verdict. Raise the "
                "server's limit, or name another model"
            )
        return text

    return call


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

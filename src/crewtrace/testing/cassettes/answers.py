"""Gives a model call its recorded answer, and traces it with the bills that it had then."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from crewtrace import conventions as names
from crewtrace.integrations.llm_clients import messages
from crewtrace.integrations.llm_clients.answers import Completion
from crewtrace.integrations.llm_clients.calls import LlmInvocation
from crewtrace.model.usage import Usage
from crewtrace.testing.cassettes import file, matching, outcomes
from crewtrace.testing.streaming import stream


def give(
    call: LlmInvocation,
    reply: file.RecordedLlmCall,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    marks: Mapping[str, Any],
) -> Any:
    """Return or raise what was recorded. `marks` go on the span of each of its requests."""
    from crewai.llms.base_llm import llm_call_context

    outcomes.trace_again(reply.outcome.inside, call.span)
    answers = [_billed(call, bill, marks) for bill in reply.bills]
    result = outcomes.result_of(reply.outcome, matching.response_model(args, kwargs))
    for last in answers[-1:]:
        said = messages.answer_from(result)
        last.text, last.tools = said.text, said.tools
        if args[0] is call.llm and not reply.outcome.inside:  # the model's own words
            caller = {name: kwargs.get(name) for name in ("from_task", "from_agent")}
            with llm_call_context():
                stream(call.llm, result, caller, last.reasoning)
    return result


def _billed(
    call: LlmInvocation, bill: file.RecordedRequest, marks: Mapping[str, Any]
) -> Completion:
    usage = Usage(*map(bill.usage.get, Usage._fields))
    answer = Completion(
        model=bill.answered_by, usage=usage, reasoning=bill.thought, hosted=bill.hosted
    )
    answer.finish_reasons = [bill.finish_reason] if bill.finish_reason else []
    answer.cost_usd, answer.service_tier = bill.cost_usd, bill.service_tier
    request = call.add_request(answer, bill.model)
    request.provider, request.span.notes["replayed"] = bill.provider, True
    request.refused = bill.refused
    request.error = None if bill.error is None else RuntimeError(bill.error)
    asked = dict.fromkeys((names.SUBJECT, names.REQUEST_MODEL), bill.model)
    request.span.set({**asked, **marks, names.PROVIDER: bill.provider, names.REPLAYED: True})
    _count(call.llm, usage)
    return answer


def _count(llm: object, usage: Usage) -> None:
    """Add recorded usage to CrewAI's own `token_usage`, so that it says what it said then."""
    totals = getattr(llm, "_token_usage", {})
    tokens = (usage.input or 0) + (usage.output or 0)
    counts = {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "cached_prompt_tokens": usage.cached,
        "cache_creation_tokens": usage.cache_write,
        "reasoning_tokens": usage.reasoning,
        "total_tokens": tokens,
        "successful_requests": int(tokens > 0),
    }
    for name in counts.keys() & totals.keys():
        totals[name] += counts[name] or 0

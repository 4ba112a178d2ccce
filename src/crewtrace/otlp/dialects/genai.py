"""The OpenTelemetry GenAI conventions, with the older spellings that are still sent.

Any sender may add crewtrace's attributes for what the conventions lack, such as a tool's outcome.
"""

from __future__ import annotations

import re
from typing import Any, get_args

from pydantic_core import from_json

from crewtrace import conventions as names
from crewtrace.otlp.facts import Facts, Usage, count_of, text_of
from crewtrace.otlp.span import Attributes, Span

_KINDS = {
    "chat": "llm",
    "text_completion": "llm",
    "generate_content": "llm",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "crew",
    "retrieval": "knowledge",
}
_SUBJECTS = {
    "llm": names.REQUEST_MODEL,
    "tool": names.TOOL_NAME,
    "agent": names.AGENT_NAME,
    "crew": names.WORKFLOW_NAME,
    "flow": names.WORKFLOW_NAME,
}
_USAGE = (
    (names.INPUT_TOKENS, "gen_ai.usage.prompt_tokens"),
    (names.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens"),
    (names.CACHED_TOKENS, "gen_ai.usage.cache_read_input_tokens"),
    (
        names.CACHE_WRITE_TOKENS,
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
    ),
    (names.REASONING_TOKENS, "gen_ai.usage.reasoning_tokens"),
)
_OUTCOMES = get_args(names.Outcome)
_NOT_CALLS = ("execute_tool (merged)", "tool failure")  # summaries by Google's ADK and by CrewAI
_DELEGATION = re.compile(
    r"delegate[ _]work[ _]to[ _]coworker|ask[ _]question[ _]to[ _]coworker", re.I
)
_REFUSAL = re.compile(
    r"4\d\d|(\w+\.)*(RateLimit|Authentication|PermissionDenied|BadRequest|NotFound)Error"
)
_TOOL_REASON = re.compile("tool_call|tool-call|tool_use|function_call")


def read(span: Span) -> Facts | None:
    attributes = span.attributes
    operation = text_of(attributes, names.OPERATION)
    if operation is not None:
        kind = _KINDS.get(operation.strip().lower())
    elif names.TOOL_NAME in attributes:
        kind = "tool"
    elif names.REQUEST_MODEL in attributes or names.RESPONSE_MODEL in attributes:
        kind = "llm"  # sent before the conventions named operations
    else:
        return None
    return None if kind is None or span.name in _NOT_CALLS else read_as(kind, span)


def read_as(kind: str, span: Span) -> Facts:
    attributes = span.attributes
    subject = text_of(attributes, _SUBJECTS.get(kind, names.SUBJECT))
    if not subject:
        subject = span.name.removeprefix(f"{attributes.get(names.OPERATION)} ")
    facts = Facts(kind, subject, agent=text_of(attributes, names.AGENT_NAME))
    if kind == "tool":
        _read_tool(attributes, facts)
        return facts
    if kind == "llm":
        facts.refused = attributes.get(names.REFUSED) is True or bool(
            names.ERROR_TYPE in attributes and _REFUSAL.fullmatch(str(attributes[names.ERROR_TYPE]))
        )
        reasons = str(attributes.get(names.FINISH_REASONS))
        facts.asked_for_tools = _TOOL_REASON.search(reasons) is not None
    else:
        _read_content(attributes, facts)
    if kind in ("llm", "agent", "crew"):
        _read_usage(attributes, facts)
    return facts


def _read_tool(attributes: Attributes, facts: Facts) -> None:
    facts.arguments_key, facts.output_key = names.TOOL_ARGUMENTS, names.TOOL_RESULT
    facts.arguments = text_of(attributes, names.TOOL_ARGUMENTS)
    facts.output = text_of(attributes, names.TOOL_RESULT)
    outcome = attributes.get(names.TOOL_OUTCOME)
    facts.outcome = outcome if outcome in _OUTCOMES else None
    facts.executions = count_of(attributes, names.TOOL_EXECUTIONS)
    facts.delegation = attributes.get(names.TOOL_DELEGATION) is True or bool(
        _DELEGATION.fullmatch((facts.subject or "").strip())
    )


def _read_usage(attributes: Attributes, facts: Facts) -> None:
    facts.provider = text_of(attributes, names.PROVIDER) or text_of(attributes, "gen_ai.system")
    facts.model = text_of(attributes, names.RESPONSE_MODEL) or text_of(
        attributes, names.REQUEST_MODEL
    )
    usage = Usage(*[count_of(attributes, *keys) for keys in _USAGE])
    if usage.input is not None or usage.output is not None:
        facts.usage = usage
    cost = attributes.get(names.COST_USD)
    if isinstance(cost, int | float) and 0 <= cost < 1e12:
        facts.cost_usd = float(cost)


def _read_content(attributes: Attributes, facts: Facts) -> None:
    facts.inputs_key = names.INPUTS if names.INPUTS in attributes else names.INPUT_MESSAGES
    facts.inputs = text_of(attributes, facts.inputs_key)
    if names.OUTPUT in attributes:
        facts.output_key, facts.output = names.OUTPUT, text_of(attributes, names.OUTPUT)
    elif (messages := text_of(attributes, names.OUTPUT_MESSAGES)) is not None:
        facts.output_key, facts.output = names.OUTPUT_MESSAGES, _answer(messages)


def _answer(messages: str) -> str:
    """The text of the last message; or all that was sent, when it has some other shape."""
    try:
        last: Any = from_json(messages)[-1]
        if "parts" not in last and isinstance(last["content"], str):
            return last["content"]
        return "".join(part["content"] for part in last["parts"] if part["type"] == "text")
    except (ValueError, LookupError, TypeError):
        return messages

"""Renders everything that is stored about one span."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from crewtrace import conventions as names
from crewtrace.model.span import UNTIMED
from crewtrace.report.console import Line
from crewtrace.report.fields import cut_note, field_lines, unescaped
from crewtrace.report.run_list import STATUS_STYLES, utc_time
from crewtrace.report.table import flat
from crewtrace.report.tree import span_flags, span_name, span_outcome
from crewtrace.store.run_tree import TreeSpan
from crewtrace.store.user_query import parsed
from crewtrace.text import dollars, seconds

_MESSAGES = {
    names.SYSTEM_INSTRUCTIONS: "Instructions",
    names.INPUT_MESSAGES: "Prompt",
    names.OUTPUT_MESSAGES: "Answer",
}
_SHOWN_AS_FIELDS = {
    names.KIND,
    names.SUBJECT,
    names.RUN_ID,
    names.CASE,
    names.EXPERIMENT,
    names.USER,
    names.SESSION,
    names.CONVERSATION,
    names.THOUGHT,
    names.OUTPUT,
    names.TOOL_ARGUMENTS,
    names.TOOL_TYPED_ARGUMENTS,
    names.TOOL_RESULT,
    names.TOOL_OUTCOME,
    names.TOOL_EXECUTIONS,
    names.INPUT_TOKENS,
    names.OUTPUT_TOKENS,
}


def span_details(node: TreeSpan, width: int) -> Iterator[Line]:
    outcome = span_outcome(node)
    yield [
        (f"Span {node.id}", "bold"),
        (f"  {' '.join(span_name(node))}  ", ""),
        (outcome, STATUS_STYLES.get(outcome, "")),
        *((f", {flag}", "yellow") for flag in span_flags(node)),
    ]
    for name, value in _fields(node).items():
        yield from field_lines("  ", name.ljust(11), value, width, True)

    rest = sorted(node.attributes.keys() - _MESSAGES.keys() - _SHOWN_AS_FIELDS)
    if rest:
        yield from ([], [("Attributes", "bold")])
    for key in rest:
        yield from field_lines("  ", flat(key), _text(node.attributes[key]), width, True)

    # What a step or a tool call did is explained by the model call of that step.
    step = node.parent if node.span.kind == "tool" and node.parent else node
    calls = [child for child in step.children if child.span.kind == "llm"]
    if step.span.kind == "step" and calls:
        yield from _messages(calls[-1], f" (model call {calls[-1].id})", width)
    else:
        yield from _messages(node, "", width)


def _fields(node: TreeSpan) -> dict[str, object]:
    span = node.span
    tokens = {"in": span.input_tokens, "cached": span.cached_tokens}
    tokens |= {"out": span.output_tokens, "reasoning": span.reasoning_tokens}
    arguments = unescaped(span.arguments)
    took = None if node.duration_s is None else seconds(node.duration_s)
    output = span.output and span.output + cut_note(span.output, span.output_cut)
    return {
        "task": span.task,
        "agent": span.agent,
        "step": span.step,
        "started": None if span.start_ns in UNTIMED else f"{utc_time(span.start_ns)} UTC",
        "took": "it never ended" if span.end_ns is None else took,
        "model": span.model,
        "tokens": ", ".join(f"{n:,} {word}" for word, n in tokens.items() if n is not None) or None,
        "cost": None if span.cost_usd is None else dollars(span.cost_usd),
        "thought": node.attributes.get(names.THOUGHT),
        "arguments": arguments and arguments + cut_note(span.arguments, span.arguments_cut),
        "as typed": unescaped(node.attributes.get(names.TOOL_TYPED_ARGUMENTS)),
        "executions": span.executions,
        "result" if span.kind == "tool" else "output": output,
        "error": span.error,
    }


def _messages(node: TreeSpan, source: str, width: int) -> Iterator[Line]:
    for key, title in _MESSAGES.items():
        if (value := node.attributes.get(key)) is None:
            continue
        yield from ([], [(title, "bold"), (source, "dim")])
        messages = parsed(value) if isinstance(value, str) else value
        for message in messages if isinstance(messages, list) else [messages]:
            parts = [message]
            if isinstance(message, dict) and isinstance(message.get("parts"), list):
                yield [(f"  {flat(str(message.get('role', '')))}", "magenta")]
                parts = message["parts"]
            for part in parts:
                yield from field_lines("    ", "", _part(part).strip("\n"), width, True)


def _part(part: Any) -> str:
    match part:
        case {"type": "text", "content": content}:
            return _text(content)
        case {"type": "tool_call", "name": name}:
            return f"calls {name} {_text(part.get('arguments', ''))}"
        case {"type": "tool_call_response", "response": response}:
            return _text(response)
    return _text(part)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

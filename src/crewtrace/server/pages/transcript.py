"""Reads a run as a conversation: each message once, with the tool calls between them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from crewtrace.report.fields import cut_note, unescaped
from crewtrace.report.html.contents import conversation
from crewtrace.report.tree import span_name, span_outcome
from crewtrace.server.pages.span_rows import is_failed
from crewtrace.store.protocol import Store
from crewtrace.store.run_tree import RunTree, TreeSpan, load_messages

CALLS_A_PAGE = 60
_LONGEST = 20_000
_ROLES = {"instructions": "system", "prompt": "user", "assistant": "answer"}


class Message(NamedTuple):
    role: str  # system, user, answer, tool or fail
    title: str
    note: str
    texts: list[str]
    span_id: str


class Transcript(NamedTuple):
    messages: list[Message]
    page: int
    has_more: bool


def read(db: Store, tree: RunTree, page: int) -> Transcript:
    calls = [node for node in tree.nodes if node.span.kind in ("llm", "tool")]
    first = (page - 1) * CALLS_A_PAGE
    shown = calls[first : first + CALLS_A_PAGE]
    # Each call resends what came before it, so its agent's last call tells what is new.
    earlier = {n.span.agent: n for n in calls[:first] if n.span.kind == "llm"}
    load_messages(db, tree.run, [*earlier.values(), *shown])
    said = {agent: list(conversation(node)) for agent, node in earlier.items()}
    results = {node.span.output for node in calls if node.span.kind == "tool"}

    messages: list[Message] = []
    for node in shown:
        if node.span.kind == "tool":
            messages.append(_tool_call(node))
            continue
        whole = list(conversation(node))
        new = whole[_repeated(whole, said.get(node.span.agent, [])) :]
        said[node.span.agent] = whole
        messages += _model_call(node, [m for m in new if m[0] != "tool" or m[1] not in results])
    return Transcript(messages, page, len(calls) > first + CALLS_A_PAGE)


def _repeated(messages: list[tuple[str, str]], before: list[tuple[str, str]]) -> int:
    """Count the opening messages that were said before. An answer comes back as `assistant`."""
    for number, (now, then) in enumerate(zip(messages, before, strict=False)):
        if now[0] == "answer" or now[1] != then[1]:
            return number
    return min(len(messages), len(before))


def _model_call(node: TreeSpan, said: list[tuple[str, str]]) -> Iterator[Message]:
    model = span_name(node)[1]
    for role, text in said:
        title, note = (node.span.agent or "model", model) if role == "answer" else (role, "")
        look = _ROLES.get(role, role if role in ("system", "answer", "tool") else "user")
        yield Message(look, title, note, [_shortened(text)], node.id)
    if is_failed(node):
        yield Message("fail", model, "error", [_shortened(node.span.error or "")], node.id)


def _tool_call(node: TreeSpan) -> Message:
    span, outcome = node.span, span_outcome(node)
    arguments = (unescaped(span.arguments) or "") + cut_note(span.arguments, span.arguments_cut)
    result = span.error or (span.output or "") + cut_note(span.output, span.output_cut)
    return Message(
        "fail" if is_failed(node) else "tool",
        span_name(node)[1],
        "tool call" if outcome == "ok" else f"tool call, {outcome}",
        [_shortened(text) for text in (arguments, result) if text],
        node.id,
    )


def _shortened(text: str) -> str:
    left_out = len(text) - _LONGEST
    return text if left_out <= 0 else f"{text[:_LONGEST]}\n[{left_out:,} more characters]"

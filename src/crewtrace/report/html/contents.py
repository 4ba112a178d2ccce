"""Reads what a span said and did, as text within a run's allowance of characters."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from crewtrace.report.span_details import _MESSAGES, _fields, _part
from crewtrace.store.run_tree import TreeSpan
from crewtrace.store.user_query import parsed
from crewtrace.text import count, one_line

MOST_CHARACTERS_A_RUN = 200_000
LONGEST_TEXT = 3_000
LONGEST_MARKED_TEXT = 20_000
MOST_MESSAGES = 40
_SHORTEST_TEXT = 120
_LONGEST_INDENTED = 2_000
_LONG_FIELDS = ("thought", "arguments", "result", "output", "error")
_SHOWN_BY_THE_TREE = ("task", "agent", "step")


class Passage(NamedTuple):
    title: str
    text: str
    left_out: int = 0  # characters


class Contents(NamedTuple):
    fields: list[tuple[str, str]]
    passages: list[Passage]
    messages: list[Passage]
    note: str  # which messages are left out


class Reader:
    """Reads the spans of one run. Those read first get the allowance, so begin with the marked."""

    def __init__(self) -> None:
        self._room = MOST_CHARACTERS_A_RUN
        self._previous: list[tuple[str, str]] = []

    def passage(self, title: str, text: str, longest: int = LONGEST_TEXT) -> Passage:
        kept = max(min(longest, self._room), _SHORTEST_TEXT)
        self._room -= min(len(text), kept)
        if len(text) <= kept:
            return Passage(title, text)
        # A prompt's instructions and an answer's conclusion are often at the end.
        tail = kept // 4
        return Passage(title, f"{text[: kept - tail]}\n[…]\n{text[-tail:]}", len(text) - kept)

    def contents(self, node: TreeSpan, is_marked: bool) -> Contents:
        longest = LONGEST_MARKED_TEXT if is_marked else LONGEST_TEXT
        fields, passages = [], []
        for name, value in (_fields(node) | {"route": node.span.route}).items():
            if value is None or name in _SHOWN_BY_THE_TREE:
                continue
            if name in _LONG_FIELDS:
                text = indented(str(value)) if name == "arguments" else str(value)
                passages.append(self.passage(name, text, longest))
            else:
                fields.append((name, one_line(str(value))))

        messages, note = self._messages(node, is_marked)
        return Contents(fields, passages, [self.passage(*m, longest) for m in messages], note)

    def _messages(self, node: TreeSpan, is_marked: bool) -> tuple[list[tuple[str, str]], str]:
        messages = list(conversation(explaining_call(node) if is_marked else node))
        if not messages:
            return [], ""
        if self._room <= 0:
            return [], f"No room for {count(len(messages), 'message')}."
        notes = []
        if not is_marked:
            # Each turn resends the whole conversation, which would grow the page with its square.
            previous, self._previous = self._previous, messages
            pairs = zip(messages[:-1], previous, strict=False)
            same = next((n for n, (a, b) in enumerate(pairs) if a != b), None)
            same = min(len(messages) - 1, len(previous)) if same is None else same
            messages = messages[same:]
            notes += [f"After {count(same, 'message')} as in the call before."] * bool(same)
        if (extra := len(messages) - MOST_MESSAGES) > 0:
            messages = messages[:2] + messages[2 + extra :]
            notes.append(f"Left out after the first two: {count(extra, 'message')}.")
        return messages, " ".join(notes)


def indented(text: str) -> str:
    """Indent short JSON over several lines. Other text stays as it is."""
    value = exact_object(text)
    return text if value is None else json.dumps(value, indent=2, ensure_ascii=False)


def exact_object(text: str) -> dict[str, object] | None:
    """Parse a short JSON object, or return None."""
    value = parsed(text) if len(text) <= _LONGEST_INDENTED else None
    # Parsing must lose nothing that the model sent, such as a repeated key or a number's digits.
    if isinstance(value, dict) and _bare(json.dumps(value, ensure_ascii=False)) == _bare(text):
        return value
    return None


def _bare(text: str) -> str:
    return text.replace(" ", "")


def explaining_call(node: TreeSpan) -> TreeSpan:
    """Find the model call that asked for a tool, or that ended a step, agent or task."""
    if node.span.kind == "llm":
        return node
    pending = [node.parent if node.span.kind == "tool" and node.parent else node]
    while pending:
        candidate = pending.pop()
        is_in_time = node.span.kind != "tool" or (candidate.span.start_ns <= node.span.start_ns)
        if candidate.span.kind == "llm" and is_in_time:
            return candidate
        if candidate.span.kind != "tool":
            pending += candidate.children
    return node


def conversation(node: TreeSpan) -> Iterator[tuple[str, str]]:
    for key, title in _MESSAGES.items():
        if (value := node.attributes.get(key)) is None:
            continue
        messages = parsed(value) if isinstance(value, str) else value
        for message in messages if isinstance(messages, list) else [messages]:
            role, parts = title, [message]
            if isinstance(message, dict) and isinstance(message.get("parts"), list):
                role, parts = str(message.get("role", title)), message["parts"]
            text = "\n".join(_part(part).strip("\n") for part in parts)
            yield "answer" if title == "Answer" else one_line(role, 24).lower(), text

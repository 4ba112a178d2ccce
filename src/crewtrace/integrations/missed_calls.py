"""Detects tool calls that capture missed, by matching the results in prompts to spans.

A tool's result is shown to the model, whichever way the tool was run. A result that arose during
the run, and that no span accounts for, proves that capture has missed a call.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from crewtrace.integrations.tool_identity import tool_name
from crewtrace.redaction import redact
from crewtrace.text import one_line
from crewtrace.tracing.faults import warn_once
from crewtrace.tracing.spans import LiveRun

Message = dict[str, Any]  # in the shape of the GenAI conventions
_Place = tuple[int, int]  # a conversation, and how many results it had

# The instructor library gets structured output through a tool, and answers a bad try in its name.
_ASKED_AGAIN = "Validation Error found"
_ACTION = re.compile(r"Action\s*\d*\s*:")


class _Call(NamedTuple):
    id: str | None
    tool: str | None


class MissedCallDetector:
    """Matches a run's tool results to spans. Ids repeat, so a span matches one, of its own tool."""

    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._spare: Counter[_Call] = Counter()  # spans that have yet to account for a result
        self._arisen: Counter[_Call] = Counter()
        self._asked: Counter[_Call] = Counter()  # by the run's replies, with an id
        self._tools: dict[str | None, str | None] = {}  # of those, by id
        self._unanswered: set[tuple[str | _Place, str | None]] = set()
        self._lengths: dict[int, int] = {}  # the most results that each conversation has had

    @staticmethod
    def of(run: LiveRun) -> MissedCallDetector:
        detector: MissedCallDetector = run.notes.get("missed_calls") or run.notes.setdefault(
            "missed_calls", MissedCallDetector(run)
        )
        return detector

    def saw_call(self, tool: str, call_id: str | None) -> None:
        with self._run.lock:
            self._spare[_Call(call_id or None, _named(tool))] += 1

    def saw_request(self, prompt: Sequence[Message], reply: Sequence[Message]) -> None:
        with self._run.lock:
            results = [
                (at, _Call(each.id, each.tool or self._tools.get(each.id)))
                for at, each in _results_in(prompt)
            ]
            opening = _opening(prompt)
            new = Counter(self._new(prompt, opening, results))
            # A result of a call that the run asked for arose in it, wherever it is first shown.
            for result, count in Counter(result for _, result in results).items():
                new[result] = max(
                    new[result], min(count, self._asked[result]) - self._arisen[result]
                )
            self._arisen.update(+new)
            unseen = [result for result in new.elements() if not self._take_span(result)]
            self._lengths[opening] = max(len(results), self._lengths.get(opening, 0))
            for call in _calls_in(reply):
                self._unanswered.add((call.id or (opening, len(results)), call.tool))
                if call.id:
                    self._asked[call] += 1
                    self._tools[call.id] = call.tool
        for result in unseen[:1]:
            self._run.missed_kinds.add("tool")
            warn_once(
                f"unseen tool call {result.tool}",
                f"a model was shown a result of {one_line(redact(result.tool or 'a tool'))}, but "
                "no such call was seen, so the run's rules about tool calls are undecided. Call it "
                "as a CrewAI tool, or upgrade crewtrace if it is one.",
            )

    def _new(
        self, prompt: Sequence[Message], opening: int, results: list[tuple[int, _Call]]
    ) -> Iterator[_Call]:
        """Give the results that answer a reply of this run, or that a conversation has gained."""
        turns = (at for at, each in enumerate(prompt) if each["role"] in ("assistant", "model"))
        last_turn = max(turns, default=0)
        place = opening, sum(at < last_turn for at, _ in results)
        # Old history may open with the same words, but it goes on after its results.
        ends_in_result = bool(results) and results[-1][0] == len(prompt) - 1
        had = self._lengths.get(opening, len(results)) if ends_in_result else len(results)
        answered = set()
        for number, (at, result) in enumerate(results):
            keys = {(result.id or place, result.tool), (place, result.tool)}
            if at >= last_turn and keys & self._unanswered:
                answered |= keys
                yield result
            elif number >= had and not self._asked[result]:
                yield result
        self._unanswered -= answered

    def _take_span(self, result: _Call) -> bool:
        fitting = (
            span
            for span in chain([result], self._spare)
            if self._spare[span]
            and result.tool in (span.tool, None)
            and (span.id == result.id or None in (span.id, result.id))
        )
        if span := next(fitting, None):
            self._spare[span] -= 1
            if not self._spare[span]:
                del self._spare[span]
        return span is not None


def _opening(prompt: Sequence[Message]) -> int:
    """Identify a conversation by its first message after the instructions."""
    parts = (
        part for m in prompt if m["role"] not in ("system", "developer") for part in m["parts"]
    )
    first: Message = next(parts, {})
    return hash(str(first.get("content") or first.get("id")))


def _calls_in(reply: Sequence[Message]) -> Iterator[_Call]:
    for part in (part for message in reply for part in message["parts"]):
        if part["type"] == "tool_call":
            yield _Call(part["id"] or None, _named(part["name"]))
        elif part["type"] == "text" and (action := _action_in(part["content"])):
            yield action


def _results_in(prompt: Sequence[Message]) -> Iterator[tuple[int, _Call]]:
    """Give each result with the number of its message."""
    asked: dict[str | None, str | None] = {}
    for at, message in enumerate(prompt):
        for part in message["parts"]:
            if part["type"] == "tool_call":
                asked[part["id"]] = part["name"]
            elif part["type"] == "tool_call_response":
                if not (
                    isinstance(said := part["response"], str) and said.startswith(_ASKED_AGAIN)
                ):
                    name = part.get("name") or asked.get(part["id"])
                    yield at, _Call(part["id"] or None, _named(name))
            elif message["role"] == "assistant" and isinstance(text := part.get("content"), str):
                asking, observed, _ = text.partition("\nObservation:")
                if observed and "Action Input:" in asking and (action := _action_in(text)):
                    yield at, action


def _action_in(text: str) -> _Call | None:
    """Parse the ReAct call in a text. One beside a final answer was made up by the model."""
    before, has_input, _ = text.partition("Action Input:")
    if not has_input or "Final Answer" in text:
        return None
    action = _ACTION.search(before)
    return _Call(None, _named(before[action.end() :] if action else None))


def _named(tool: str | None) -> str | None:
    return tool_name((tool or "").strip(" \t\r\n*")) or None

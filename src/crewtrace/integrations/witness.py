"""The conversation as a second witness of a run's tool calls.

A tool's result is shown to the model, whichever way the tool was run. A result that arose during
the run, and that no span accounts for, proves that capture has missed a call.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from crewtrace.integrations.tool_identity import tool_name
from crewtrace.text import one_line
from crewtrace.tracing.faults import warn_once
from crewtrace.tracing.spans import LiveRun

Message = dict[str, Any]  # in the shape of the GenAI conventions

# The instructor library gets structured output through a tool, and answers a bad try in its name.
_ASKED_AGAIN = "Validation Error found"


class _Result(NamedTuple):
    call_id: str | None
    tool: str | None


class Witness:
    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._by_id: Counter[str] = Counter()
        self._by_name: Counter[str | None] = Counter()  # None counts them all
        self._without_id: Counter[str | None] = Counter()
        self._asked: Counter[str | None] = Counter()  # ids of the calls that the run's replies made
        self._history: dict[int, int] = {}  # how many results each conversation began with

    @staticmethod
    def of(run: LiveRun) -> Witness:
        witness: Witness = run.notes.get("witness") or run.notes.setdefault("witness", Witness(run))
        return witness

    def saw_call(self, tool: str, call_id: str | None) -> None:
        with self._run.lock:
            for name in (tool, None):
                self._by_name[name] += 1
                self._without_id[name] += not call_id
            if call_id:
                self._by_id[call_id] += 1

    def saw_request(self, prompt: Sequence[Message], asked_ids: Iterable[str | None]) -> None:
        """Take in a request's messages, and the ids of the calls that its reply asked for."""
        results = list(_results_in(prompt))
        with self._run.lock:
            opening = _opening(prompt)
            if opening in self._history:
                new = Counter(results[self._history[opening] :])
            else:
                self._history[opening] = len(results)
                counts = Counter(results).items()
                new = Counter({each: min(n, self._asked[each.call_id]) for each, n in counts})
            self._asked.update(filter(None, asked_ids))
            unseen = self._first_unseen(new)
        if unseen:
            self._run.blind.add("tool")
            warn_once(
                f"unseen tool call {unseen.tool}",
                f"a model was shown a result of {one_line(unseen.tool or 'a tool')}, but no such "
                "call was seen, so the run's rules about tool calls are undecided. Call it as a "
                "CrewAI tool, or upgrade crewtrace if it is one.",
            )

    def _first_unseen(self, results: Counter[_Result]) -> _Result | None:
        """A result is accounted for by the span with its id, or else by one with its name."""
        wanted: Counter[tuple[bool, str | None]] = Counter()
        for result, count in results.items():
            has_id = bool(result.call_id)
            wanted[has_id, result.tool] += max(0, count - self._by_id[result.call_id or ""])
            spans = self._without_id if has_id else self._by_name
            if wanted[has_id, result.tool] > spans[result.tool]:
                return result
        return None


def _opening(prompt: Sequence[Message]) -> int:
    """What tells one conversation from another: its first message after the instructions."""
    parts = (
        part for m in prompt if m["role"] not in ("system", "developer") for part in m["parts"]
    )
    first: Message = next(parts, {})
    return hash(str(first.get("content") or first.get("id")))


def _results_in(prompt: Sequence[Message]) -> Iterator[_Result]:
    asked: dict[str | None, str | None] = {}
    for message in prompt:
        for part in message["parts"]:
            if part["type"] == "tool_call":
                asked[part["id"]] = part["name"]
            elif part["type"] == "tool_call_response":
                if not (
                    isinstance(said := part["response"], str) and said.startswith(_ASKED_AGAIN)
                ):
                    name = part.get("name") or asked.get(part["id"])
                    yield _Result(part["id"], name and tool_name(name))
            elif message["role"] == "assistant" and _is_observation(part.get("content")):
                yield _Result(None, None)  # CrewAI may have corrected the name that it gives


def _is_observation(text: object) -> bool:
    """Whether it is a ReAct call with its result. Beside a final answer, the model made that up."""
    if not isinstance(text, str) or "\nObservation:" not in text or "Final Answer" in text:
        return False
    return "Action Input:" in text.partition("\nObservation:")[0]

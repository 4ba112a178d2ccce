"""Answers models' and tools' calls from a recording."""

from __future__ import annotations

import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from crewtrace import conventions as names
from crewtrace.capture import interception
from crewtrace.capture.lifecycle import patched
from crewtrace.capture.llm import calls, messages
from crewtrace.capture.llm.answers import Answer, Usage
from crewtrace.capture.llm.calls import Call
from crewtrace.capture.patches import Function
from crewtrace.capture.tools.call import ToolCall
from crewtrace.capture.tools.following import shaped_like
from crewtrace.testing.mishaps import Mishaps
from crewtrace.testing.mocks import in_place_of
from crewtrace.testing.recordings import differences, file, offline, outcomes, questions
from crewtrace.testing.recordings.environment import offline_environment
from crewtrace.text import one_line

_Entry = TypeVar("_Entry")


@contextmanager
def replaying(path: str | os.PathLike[str]) -> Iterator[None]:
    """No model is asked and no tool's body runs. A call that was not recorded fails the block."""
    with playing(Path(path)) as mishaps, mishaps.raised_at_the_end():
        yield


@contextmanager
def playing(path: Path) -> Iterator[Mishaps]:
    """The caller must look at what it gives: the crew may have swallowed a miss."""
    player = _Player(path)
    with (
        offline_environment(),
        patched(),
        offline.no_model_requests(player.mishaps),
        interception.intercepting(player.model, player.tool),
    ):
        yield player.mishaps


class _Player:
    def __init__(self, path: Path) -> None:
        self.mishaps = Mishaps()
        self._path = path
        self._lock = threading.Lock()
        recorded = file.read(path)
        self._crewai = recorded.crewai
        self._replies: dict[str, deque[file.ModelCall]] = defaultdict(deque)
        self._results: dict[str, deque[file.Outcome]] = defaultdict(deque)
        for reply in recorded.model_calls:
            self._replies["\n".join(questions.lines(reply.asked))].append(reply)
        for result in recorded.tool_calls:
            self._results[questions.tool_key(result.tool, result.arguments)].append(result.outcome)

    def model(self, method: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return in_place_of(method, lambda: self._reply(args, kwargs))()

        return shaped_like(method, wrapper)

    def tool(self, call: ToolCall, body: Function) -> Function:
        if call.is_delegation:  # it only runs another agent, whose calls are replayed
            return body

        def result() -> Any:
            key = questions.tool_key(call.name, call.arguments)
            outcome = self._take(self._results, key, f"this call of {one_line(call.name)}")
            outcomes.trace_again(outcome.inside, call.span)
            return outcomes.result_of(outcome)

        call.stand_in(names.REPLAYED)
        return in_place_of(body, result)

    def _reply(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (call := calls.active()) is None:
            self.mishaps.raise_("a model call could not be traced, so it cannot be replayed.")
        key = "\n".join(questions.lines(questions.question(call, args, kwargs)))
        call.span.set({names.REPLAYED: True})
        reply = self._take(self._replies, key, "this prompt")
        outcomes.trace_again(reply.outcome.inside, call.span)
        answers = [_billed(call, bill) for bill in reply.bills]
        result = outcomes.result_of(reply.outcome, questions.response_model(args, kwargs))
        for last in answers[-1:]:
            said = messages.answer_from(result)
            last.text, last.tools = said.text, said.tools
        return result

    def _take(self, queues: Mapping[str, deque[_Entry]], key: str, what: str) -> _Entry:
        with self._lock:
            if self.mishaps.first:
                self.mishaps.raise_(str(self.mishaps.first))
            if not queues.get(key):
                unused = [other for other, queue in queues.items() if queue] or list(queues)
                self.mishaps.raise_(self._miss(what, key, [] if key in queues else unused))
            return queues[key].popleft()

    def _miss(self, what: str, key: str, recorded: list[str]) -> str:
        advice = "If the change is meant, record it again."
        if (installed := version("crewai")) != self._crewai:
            advice += f" It was made with CrewAI {self._crewai}, and this is {installed}."
        if not recorded:
            return f"{self._path} has no further answer to {what}. {advice}"
        opening = f"{self._path} has no answer to {what}. Against the nearest that it has:"
        return "\n".join([opening, *differences.from_nearest(recorded, key), advice])


def _billed(call: Call, bill: file.Bill) -> Answer:
    usage = Usage(*map(bill.usage.get, Usage._fields))
    answer = Answer(model=bill.answered_by, usage=usage, reasoning=bill.thought)
    request = call.add_request(answer, bill.model)
    request.refused = bill.refused
    request.error = None if bill.error is None else RuntimeError(bill.error)
    asked = dict.fromkeys((names.SUBJECT, names.REQUEST_MODEL), bill.model)
    request.span.set({**asked, names.PROVIDER: bill.provider, names.REPLAYED: True})
    _count(call.llm, usage)
    return answer


def _count(llm: object, usage: Usage) -> None:
    """So that CrewAI's own `token_usage` says what it said when the call was recorded."""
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

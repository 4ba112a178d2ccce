"""Answers models' and tools' calls from a recording."""

from __future__ import annotations

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from crewtrace import conventions as names
from crewtrace.integrations.crewai import interception
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.lifecycle import patched
from crewtrace.integrations.llm_clients import calls
from crewtrace.integrations.patches import Function, Wrap, in_place_of, shaped_like
from crewtrace.testing.cassettes import (
    answers,
    differences,
    embeddings,
    file,
    matching,
    memories,
    outcomes,
    servers,
)
from crewtrace.testing.cassettes.environment import offline_environment
from crewtrace.testing.setup_errors import SetupErrors
from crewtrace.text import one_line
from crewtrace.tracing import spans

_Entry = TypeVar("_Entry", bound=BaseModel)


@contextmanager
def replaying(path: str | os.PathLike[str]) -> Iterator[None]:
    """Answer models and tools from the recording at `path`, for the length of the block.

    No model is asked and no tool's body runs. A call that was not recorded fails the block.
    """
    with playing(Path(path)) as setup_errors, setup_errors.raised_at_the_end():
        yield


@contextmanager
def playing(path: Path) -> Iterator[SetupErrors]:
    """Replay within the block. Check the errors that it yields: the crew may swallow a miss."""
    player = _Player(path)
    with offline_environment(), patched() as installation:
        installation.require(["replay", "tool"], "nothing can be replayed. Upgrade crewtrace.")
        with (
            installation.patching(player.wraps()),
            interception.intercepting(player.model, player.tool, player.memory),
        ):
            try:
                yield player.setup_errors
            finally:
                player.memories.wait_for_saves()


class _Player:
    def __init__(self, path: Path) -> None:
        self.setup_errors = SetupErrors()
        self.memories = memories.Memories()
        self._path = path
        self._lock = threading.Lock()
        self._recorded = recorded = file.read(path)
        # Version 1 has neither memory nor servers, so those run for real, and it has local names.
        self._is_whole = recorded.version > 1
        self._replies: dict[str, deque[file.RecordedLlmCall]] = defaultdict(deque)
        self._results: dict[str, deque[file.RecordedOutcome]] = defaultdict(deque)
        self._memory: dict[str, deque[file.RecordedOutcome]] = defaultdict(deque)
        for reply in recorded.model_calls:
            self._replies["\n".join(matching.lines(matching.redacted_again(reply.asked)))].append(
                reply
            )
        for result in recorded.tool_calls:
            self._results[matching.tool_key(result.tool, result.arguments)].append(result.outcome)
        for each in recorded.memory:
            self._memory[matching.tool_key(each.action, each.about)].append(each.outcome)

    def wraps(self) -> dict[str, Wrap]:
        recorded = self._recorded
        vectors = self._finder(
            embeddings.by_key(recorded.embeddings),
            "this request for embeddings",
            embeddings.probes(recorded.embeddings),
        )
        wraps = embeddings.replaying_from(vectors, self.setup_errors)
        if self._is_whole:
            listings = {each.address: each for each in recorded.mcp_servers}
            cards = {each.address: each for each in recorded.remote_agents}
            wraps |= servers.replaying_from(
                self._finder(listings, "this MCP server's list of tools"),
                self._finder(cards, "this remote agent's card"),
            )
        return wraps

    def model(self, method: Function) -> Function:
        if (call := calls.active()) and matching.own_method(call) in self._recorded.wrappers:
            return method  # it may change the prompt, so the calls that it makes are matched

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return in_place_of(method, lambda: self._reply(args, kwargs))()

        return shaped_like(method, wrapper)

    def tool(self, call: LiveToolCall, body: Function) -> Function:
        if call.is_delegation:  # it only runs another agent, whose calls are replayed
            return body
        if call.identity.is_remote_agent and not self._is_whole:
            return body

        def result() -> Any:
            key = self._portable(matching.tool_key(call.name, call.arguments.asked))
            outcome = self._take(self._results, key, f"this call of {one_line(call.identity.name)}")
            outcomes.trace_again(outcome.inside, call.span)
            return outcomes.result_of(outcome)

        call.stand_in(names.REPLAYED)
        return in_place_of(body, result)

    def memory(self, method: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            action, about = self.memories.asked(method, args, kwargs)
            key = self._portable(matching.tool_key(action, about))
            outcome = self._take(self._memory, key, "this use of memory")
            if span := spans.current():
                span.set({names.REPLAYED: True})
                outcomes.trace_again(outcome.inside, span)
            return memories.result_of(action, outcomes.result_of(outcome))

        return wrapper if self._is_whole else method

    def _reply(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (call := calls.active()) is None:
            self.setup_errors.raise_("a model call could not be traced, so it cannot be replayed.")
        asked = matching.prompt_of(call, args, kwargs)
        asked = servers.made_portable(asked) if self._is_whole else matching.as_version_1(asked)
        key = "\n".join(matching.lines(asked))
        call.span.set({names.REPLAYED: True})
        if call.span.run:
            call.span.run.missed_kinds.update(self._recorded.unseen)
        reply = self._take(self._replies, key, "this prompt")
        return answers.give(call, reply, args, kwargs, {})

    def _portable(self, text: str) -> str:
        return servers.portable(text) if self._is_whole else text

    def _finder(
        self, entries: Mapping[str, _Entry], what: str, spares: Mapping[str, _Entry] | None = None
    ) -> Callable[[str], _Entry]:
        """Make a lookup by key that can be asked any number of times. A miss names no spare."""
        known = {**(spares or {}), **entries}

        def find(key: str) -> _Entry:
            if key not in known:
                self.setup_errors.raise_(self._miss(what, key, list(entries)))
            return known[key]

        return find

    def _take(self, queues: Mapping[str, deque[_Entry]], key: str, what: str) -> _Entry:
        with self._lock:
            if self.setup_errors.first:
                self.setup_errors.raise_(str(self.setup_errors.first))
            if not queues.get(key):
                unused = [other for other, queue in queues.items() if queue] or list(queues)
                self.setup_errors.raise_(self._miss(what, key, [] if key in queues else unused))
            return servers.localised(queues[key].popleft())

    def _miss(self, what: str, key: str, recorded: list[str]) -> str:
        advice = "If the change is meant, record it again."
        if (installed := version("crewai")) != self._recorded.crewai:
            advice += f" It was made with CrewAI {self._recorded.crewai}, and this is {installed}."
        if not recorded:
            return f"{self._path} has no further answer to {what}. {advice}"
        opening = f"{self._path} has no answer to {what}. Against the nearest that it has:"
        return "\n".join([opening, *differences.from_nearest(recorded, key), advice])

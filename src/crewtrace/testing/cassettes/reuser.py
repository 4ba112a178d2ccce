"""Answers the model calls that a recording holds, and passes any other on to the model."""

from __future__ import annotations

import json
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crewtrace import conventions as names
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.crewai import interception
from crewtrace.integrations.lifecycle import patched
from crewtrace.integrations.llm_clients import calls
from crewtrace.integrations.llm_clients.calls import LlmInvocation
from crewtrace.integrations.patches import Function, in_place_of, shaped_like
from crewtrace.redaction.marks import MARKS
from crewtrace.testing.cassettes import (
    answers,
    details,
    embeddings,
    file,
    llm_settings,
    matching,
    servers,
)


@contextmanager
def reusing(path: Path, *, as_one: bool = False) -> Iterator[None]:
    """Use each answer at `path` at most once in the block. Tools, memory and servers are real.

    With `as_one`, the recorded runs are the parts of one repeat, and their tokens add up.
    """
    recorded = file.read(path)
    if recorded.version < file.REUSABLE_FROM:
        raise CrewtraceError(file.too_old_to_reuse(path))
    with patched() as installation:
        installation.require(["replay", "tool"], "nothing can be reused. Upgrade crewtrace.")
        with (
            installation.patching(embeddings.reusing(recorded.embeddings)),
            interception.intercepting(
                _Reuser(recorded, as_one).model, lambda _call, body: body, lambda method: method
            ),
        ):
            yield


class _Reuser:
    def __init__(self, recorded: file.Cassette, as_one: bool) -> None:
        self._recorded = recorded
        self._tokens = dict(enumerate(recorded.run_tokens))
        if as_one:
            total = None if None in recorded.run_tokens else sum(filter(None, recorded.run_tokens))
            self._tokens = dict.fromkeys(self._tokens, total)
        self._lock = threading.Lock()
        self._replies: dict[str, deque[file.RecordedLlmCall]] = defaultdict(deque)
        for reply in filter(_is_reusable, (*recorded.model_calls, *recorded.inner_model_calls)):
            self._replies[_key(matching.redacted_again(reply.asked))].append(reply)

    def model(self, method: Function) -> Function:
        call = calls.active()
        if call is None or llm_settings.keeps_history(call.llm):
            return method

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            reply = self._take(call, matching.prompt_of(call, args, kwargs))
            if reply is None:
                return method(*args, **kwargs)
            return in_place_of(method, lambda: self._give(call, reply, args, kwargs))()

        return shaped_like(method, wrapper)

    def _take(self, call: LlmInvocation, asked: file.RecordedPrompt) -> file.RecordedLlmCall | None:
        with self._lock:
            waiting = self._replies.get(_key(servers.made_portable(asked)))
            reply = waiting.popleft() if waiting else None
        return servers.localised(reply) if reply and not _has_stale_id(reply, call) else None

    def _give(
        self,
        call: LlmInvocation,
        reply: file.RecordedLlmCall,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if call.span.run:
            call.span.run.missed_kinds.update(self._recorded.unseen)
        marks = {names.REUSED: True, names.RECORDED_TOKENS: self._tokens.get(reply.run)}
        return answers.give(call, reply, args, kwargs, marks)


def _key(asked: file.RecordedPrompt) -> str:
    return "\n".join([json.dumps(asked.settings, sort_keys=True), *matching.lines(asked)])


def _is_reusable(reply: file.RecordedLlmCall) -> bool:
    """Tell whether it is an answer of the model's own, whole enough to hand to live code."""
    outcome = reply.outcome
    is_outage = outcome.raises is not None and not any(bill.usage for bill in reply.bills)
    # A call that ran a tool itself returns the tool's result, and tools must run.
    return not (is_outage or outcome.inside or MARKS.search(outcome.model_dump_json()))


def _has_stale_id(reply: file.RecordedLlmCall, call: LlmInvocation) -> bool:
    """Tell whether the answer may repeat a UUID of the recorded run, which matching ignores."""
    said = set(matching.UUID.findall(reply.outcome.model_dump_json()))
    if not said:
        return False
    shown = set(matching.UUID.findall(details.as_text(details.plain(call.prompt))))
    return bool(shown) and not said <= shown

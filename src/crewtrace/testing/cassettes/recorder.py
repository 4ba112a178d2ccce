"""Saves what models and tools answer."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from crewtrace.integrations.completion import follow
from crewtrace.integrations.crewai import interception
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.lifecycle import patched
from crewtrace.integrations.llm_clients import calls
from crewtrace.integrations.llm_clients import request as requests
from crewtrace.integrations.llm_clients.calls import LlmInvocation
from crewtrace.integrations.llm_clients.request import LlmRequest
from crewtrace.integrations.patches import Function, shaped_like
from crewtrace.model.usage import Usage
from crewtrace.redaction import redact
from crewtrace.testing.cassettes import embeddings, file, matching, memories, outcomes, servers
from crewtrace.tracing import spans
from crewtrace.tracing.spans import LiveSpan
from crewtrace.tracing.transcript import Transcript

_Entry = TypeVar("_Entry")


class _Heard(NamedTuple):
    asked: file.RecordedPrompt
    outcome: file.RecordedOutcome


@contextmanager
def recording(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write what models, tools and servers answer in the block to `path`, even if it raises."""
    with listening() as recorder:
        try:
            yield
        except Exception:
            recorder.save(Path(path))
            raise
        recorder.save(Path(path))


@contextmanager
def listening(*, to_judges: bool = True) -> Iterator[Recorder]:
    recorder = Recorder(to_judges)
    wraps = embeddings.recording_into(recorder.embeddings)
    wraps |= servers.recording_into(recorder.mcp_servers, recorder.remote_agents)
    with patched() as installation:
        installation.require(["replay", "tool"], "nothing can be recorded. Upgrade crewtrace.")
        with (
            installation.patching(wraps),
            interception.intercepting(recorder.model, recorder.tool, recorder.memory),
        ):
            requests.listeners.append(recorder.count)
            try:
                yield recorder
            finally:
                requests.listeners.remove(recorder.count)


class Recorder:
    def __init__(self, keeps_judges: bool) -> None:
        self._keeps_judges = keeps_judges
        self._model_calls: dict[LlmInvocation, _Heard] = {}  # in the order they ended
        self._usages: dict[str, list[Usage]] = {}  # by run, of requests recorded or not
        self._tool_calls: list[file.RecordedToolCall] = []
        self._memories = memories.Memories()
        self._memory_calls: list[file.MemoryCall] = []
        self.embeddings: dict[str, file.Embedding] = {}
        self.mcp_servers: dict[str, file.McpServer] = {}
        self.remote_agents: dict[str, file.AgentCard] = {}

    def model(self, method: Function) -> Function:
        from crewtrace.integrations.crewai.judge_llm import is_judging

        call = calls.active() if self._keeps_judges or not is_judging() else None
        if call is None:
            return method

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            asked = matching.prompt_of(call, args, kwargs)
            return _watched(
                call.span,
                lambda: method(*args, **kwargs),
                lambda outcome: self._model_calls.update({call: _Heard(asked, outcome)}),
            )

        return shaped_like(method, wrapper)

    def count(self, request: LlmRequest) -> None:
        span = request.span
        if span.run and span.kind == "llm" and not request.refused:
            self._usages.setdefault(span.run.id, []).append(request.answer.usage)

    def tool(self, call: LiveToolCall, body: Function) -> Function:
        if call.is_delegation or _is_inner(call.span):
            return body

        def keep(outcome: file.RecordedOutcome) -> None:
            arguments = matching.safe(call.arguments.asked)
            self._tool_calls.append(
                file.RecordedToolCall(tool=call.name, arguments=arguments, outcome=outcome)
            )

        return lambda *args, **kwargs: _watched(call.span, lambda: body(*args, **kwargs), keep)

    def memory(self, method: Function) -> Function:
        span = spans.current()
        if span and span.transcript:
            return method

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            action, about = self._memories.asked(method, args, kwargs)

            def keep(outcome: file.RecordedOutcome) -> None:
                self._memory_calls.append(
                    file.MemoryCall(action=action, about=about, outcome=outcome)
                )

            return _watched(
                span, lambda: method(*args, **kwargs), keep, partial(memories.outcome_of, action)
            )

        return wrapper

    def save(self, path: Path) -> None:
        from crewai.events import crewai_event_bus

        self._memories.wait_for_saves()
        crewai_event_bus.flush()
        wrappers, heard = self._wrappers(), list(self._model_calls)
        outermost = (call for call in heard if call.is_outermost)
        made_by_them = (each for call in outermost for each in _unwrapped(call, wrappers))
        kept = [call for call in made_by_them if call in self._model_calls]
        runs = (call.span.run for call in kept)
        made = file.Cassette(
            crewai=version("crewai"),
            unseen=sorted({kind for run in runs if run for kind in run.missed_kinds}),
            mcp_servers=_in_order(self.mcp_servers),
            remote_agents=_in_order(self.remote_agents),
            run_tokens=list(map(_total, self._usages.values())),
            wrappers=sorted(wrappers),
            model_calls=[self._entry(call) for call in kept if not _is_inner(call.span)],
            inner_model_calls=[self._entry(call) for call in kept if _is_inner(call.span)],
            # Parallel tools end in any order.
            tool_calls=sorted(
                self._tool_calls, key=lambda c: matching.tool_key(c.tool, c.arguments)
            ),
            memory=self._memory_calls,
            embeddings=_in_order(self.embeddings),
        )
        file.write(path, servers.made_portable(made))

    def _wrappers(self) -> set[str]:
        """Name the user's LLM classes that never did more than call other LLMs."""
        only_passes: dict[str, bool] = {}
        for call, heard in self._model_calls.copy().items():
            if name := matching.own_method(call):
                passes = bool(call.passed_on()) and not heard.outcome.inside
                only_passes[name] = only_passes.get(name, True) and passes
        return {name for name, always in only_passes.items() if always}

    def _entry(self, call: LlmInvocation) -> file.RecordedLlmCall:
        heard, runs, run = self._model_calls[call], list(self._usages), call.span.run
        return file.RecordedLlmCall(
            asked=heard.asked,
            outcome=heard.outcome,
            bills=list(map(_bill, call.requests())),
            run=runs.index(run.id) if run and run.id in runs else 0,
        )


def _unwrapped(call: LlmInvocation, wrappers: set[str]) -> list[LlmInvocation]:
    """Give the call, or for a wrapper's the calls that it made, which are what a model saw."""
    if matching.own_method(call) not in wrappers:
        return [call]
    return [each for inner in call.passed_on() for each in _unwrapped(inner, wrappers)]


def _is_inner(span: LiveSpan) -> bool:
    """Tell whether a span is inside another recorded call, where a replay never reaches it."""
    return bool(span.parent and span.parent.transcript)


def _total(usages: list[Usage]) -> int | None:
    if any(None in (each.input, each.output) or not each.attributes() for each in usages):
        return None
    return sum((each.input or 0) + (each.output or 0) for each in usages)


def _in_order(entries: Mapping[str, _Entry]) -> list[_Entry]:
    return [entries[key] for key in sorted(entries)]


def _watched(
    span: LiveSpan | None,
    work: Function,
    keep: Function,
    describe: Callable[[Any], file.RecordedOutcome] | None = None,
) -> Any:
    """Do the work, and give `keep` its outcome, with the spans that it made inside `span`."""
    if span and not span.transcript:
        span.transcript = Transcript(span.kind, span.subject)

    def leave(result: Any, error: BaseException | None) -> None:
        if describe and error is None:
            outcome = describe(result)
        else:
            outcome = outcomes.of_result(result, error, by_model=bool(span and span.kind == "llm"))
        outcome.inside = outcomes.spans_in(span.transcript if span else None)
        keep(outcome)

    return follow(work, lambda _undo: None, leave)


def _bill(request: LlmRequest) -> file.RecordedRequest:
    answer = request.answer
    return file.RecordedRequest(
        model=request.model,
        provider=request.provider,
        answered_by=answer.model,
        usage={name: n for name, n in answer.usage._asdict().items() if n is not None},
        thought=redact(answer.reasoning or (answer.text if answer.tools else "")),
        error=None if request.error is None else redact(str(request.error)),
        refused=request.refused,
        finish_reason=next(iter(answer.finish_reasons), None),
        cost_usd=answer.cost_usd,
        service_tier=answer.service_tier,
        hosted=[matching.safe(replace(call, id=None)) for call in answer.hosted],
    )

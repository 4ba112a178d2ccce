"""Saves what models and tools answer."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from crewtrace.integrations.completion import follow
from crewtrace.integrations.crewai import interception
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.integrations.lifecycle import patched
from crewtrace.integrations.llm_clients import calls
from crewtrace.integrations.llm_clients.calls import LlmInvocation
from crewtrace.integrations.llm_clients.request import LlmRequest
from crewtrace.integrations.patches import Function, shaped_like
from crewtrace.redaction import redact
from crewtrace.testing.cassettes import embeddings, file, matching, memories, outcomes, servers
from crewtrace.tracing import spans
from crewtrace.tracing.spans import LiveSpan
from crewtrace.tracing.transcript import Transcript

_Entry = TypeVar("_Entry")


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
            yield recorder


class Recorder:
    def __init__(self, keeps_judges: bool) -> None:
        self._keeps_judges = keeps_judges
        self._model_calls: list[
            tuple[file.RecordedPrompt, file.RecordedOutcome, LlmInvocation]
        ] = []
        self._tool_calls: list[file.RecordedToolCall] = []
        self._memories = memories.Memories()
        self._memory_calls: list[file.MemoryCall] = []
        self.embeddings: dict[str, file.Embedding] = {}
        self.mcp_servers: dict[str, file.McpServer] = {}
        self.remote_agents: dict[str, file.AgentCard] = {}

    def model(self, method: Function) -> Function:
        from crewtrace.integrations.crewai.judge_llm import is_judging

        call = calls.active() if self._keeps_judges or not is_judging() else None
        # A replay never reaches what is inside another recorded call.
        if call is None or not call.is_outermost or call.span.transcript:
            return method

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            asked = matching.prompt_of(call, args, kwargs)
            return _watched(
                call.span,
                lambda: method(*args, **kwargs),
                lambda outcome: self._model_calls.append((asked, outcome, call)),
            )

        return shaped_like(method, wrapper)

    def tool(self, call: LiveToolCall, body: Function) -> Function:
        if call.is_delegation or (call.span.parent and call.span.parent.transcript):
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
        model_calls = [
            file.RecordedLlmCall(
                asked=asked, outcome=outcome, bills=[_bill(r) for r in call.requests()]
            )
            for asked, outcome, call in self._model_calls
        ]
        runs = (call.span.run for *_, call in self._model_calls)
        made = file.Cassette(
            crewai=version("crewai"),
            unseen=sorted({kind for run in runs if run for kind in run.missed_kinds}),
            mcp_servers=_in_order(self.mcp_servers),
            remote_agents=_in_order(self.remote_agents),
            model_calls=model_calls,
            # Parallel tools end in any order.
            tool_calls=sorted(
                self._tool_calls, key=lambda c: matching.tool_key(c.tool, c.arguments)
            ),
            memory=self._memory_calls,
            embeddings=_in_order(self.embeddings),
        )
        file.write(path, servers.made_portable(made))


def _in_order(entries: Mapping[str, _Entry]) -> list[_Entry]:
    return [entries[key] for key in sorted(entries)]


def _watched(
    span: LiveSpan | None,
    work: Function,
    keep: Function,
    describe: Callable[[Any], file.RecordedOutcome] | None = None,
) -> Any:
    """Do the work, and give `keep` its outcome, with the spans that it made inside `span`."""
    if span:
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

"""Saves what models and tools answer."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from crewtrace.capture import interception
from crewtrace.capture.lifecycle import patched
from crewtrace.capture.llm import calls, models
from crewtrace.capture.llm.calls import Call
from crewtrace.capture.llm.request import Request
from crewtrace.capture.patches import Function
from crewtrace.capture.tools.call import ToolCall
from crewtrace.capture.tools.following import follow, shaped_like
from crewtrace.recording.spans import LiveSpan
from crewtrace.recording.transcript import Transcript
from crewtrace.redaction import redact
from crewtrace.testing.recordings import file, outcomes, questions


@contextmanager
def recording(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes every model reply and tool result in the block to `path`, even if the block raises."""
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
    with patched(), interception.intercepting(recorder.model, recorder.tool):
        yield recorder


class Recorder:
    def __init__(self, keeps_judges: bool) -> None:
        self._keeps_judges = keeps_judges
        self._model_calls: list[tuple[file.Question, file.Outcome, Call]] = []
        self._tool_calls: list[file.ToolCall] = []

    def model(self, method: Function) -> Function:
        from crewtrace.testing.judge_model import is_judging

        call = calls.active() if self._keeps_judges or not is_judging() else None
        # A replay never reaches what is inside another recorded call.
        if call is None or not call.is_outermost or call.span.transcript:
            return method

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            asked = questions.question(call, args, kwargs)
            return _watched(
                call.span,
                lambda: method(*args, **kwargs),
                lambda outcome: self._model_calls.append((asked, outcome, call)),
            )

        return shaped_like(method, wrapper)

    def tool(self, call: ToolCall, body: Function) -> Function:
        if call.is_delegation or (call.span.parent and call.span.parent.transcript):
            return body

        def keep(outcome: file.Outcome) -> None:
            arguments = questions.safe(call.arguments)
            self._tool_calls.append(
                file.ToolCall(tool=call.name, arguments=arguments, outcome=outcome)
            )

        return lambda *args, **kwargs: _watched(call.span, lambda: body(*args, **kwargs), keep)

    def save(self, path: Path) -> None:
        from crewai.events import crewai_event_bus

        crewai_event_bus.flush()
        model_calls = [
            file.ModelCall(asked=asked, outcome=outcome, bills=[_bill(*r) for r in call.requests()])
            for asked, outcome, call in self._model_calls
        ]
        # Parallel tools end in any order.
        tool_calls = sorted(self._tool_calls, key=lambda c: questions.tool_key(c.tool, c.arguments))
        made = file.Recording(
            crewai=version("crewai"), model_calls=model_calls, tool_calls=tool_calls
        )
        file.write(path, made)


def _watched(span: LiveSpan, work: Function, keep: Function) -> Any:
    transcript = span.transcript = Transcript(span.kind, span.subject)

    def leave(result: Any, error: BaseException | None) -> None:
        outcome = outcomes.of_result(result, error, by_model=span.kind == "llm")
        outcome.inside = outcomes.spans_in(transcript)
        keep(outcome)

    return follow(work, lambda _undo: None, leave)


def _bill(call: Call, request: Request) -> file.Bill:
    answer = request.answer
    return file.Bill(
        model=request.model,
        provider=models.provider_of(call.llm),
        answered_by=answer.model,
        usage={name: n for name, n in answer.usage._asdict().items() if n is not None},
        thought=redact(answer.reasoning or (answer.text if answer.tools else "")),
        error=None if request.error is None else redact(str(request.error)),
        refused=request.refused,
    )

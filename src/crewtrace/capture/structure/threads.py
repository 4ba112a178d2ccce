"""Carries the current span into work that starts elsewhere or later.

Python starts a thread with an empty context, so the tokens that a tool spends in one would be
missing from the run. CrewAI 1.10 does the same to its own threads, and every version starts a
stream's work only when the stream is read. Only the OpenTelemetry context and our labels are
carried: CrewAI's and the application's context variables stay as Python leaves them.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import Context
from functools import partial
from threading import Thread
from types import BuiltinMethodType
from typing import Any

from crewtrace.capture.patches import Function
from crewtrace.capture.structure.seams import Scope, Seams, scoped
from crewtrace.recording import ambient, labels, spans
from crewtrace.recording.faults import shielded

_STREAMERS = (
    "crewai.crew",
    "crewai.flow.flow",
    "crewai.flow.runtime",
    "crewai.utilities.streaming",
)
_STREAMS = (
    "create_chunk_generator",
    "create_async_chunk_generator",
    "create_frame_generator",
    "create_async_frame_generator",
)


def install(seams: Seams) -> None:
    seams.patches.wrap(ThreadPoolExecutor, "submit", _carrying_jobs)
    seams.patches.wrap(Thread, "start", _lending_to_thread)
    for module in _STREAMERS:
        for name in _STREAMS:
            seams.wrap(f"{module}:{name}", _carrying_second_argument)
    seams.wrap("crewai.utilities.agent_utils:_asummarize_chunks", _carrying_into_coroutine)

    tasks, timed = _Relay(), _Relay()
    seams.surround(lambda task, *_, **__: tasks.leave(task), "crewai.task:Task.execute_async")
    seams.surround(lambda task, *_, **__: tasks.take(task), "crewai.task:Task._execute_task_async")
    seams.surround(
        lambda _agent, task_prompt, task, *_, **__: timed.leave(task),
        "crewai.agent.core:Agent._execute_with_timeout",
    )
    seams.surround(
        lambda _agent, task_prompt, task, *_, **__: timed.take(task),
        "crewai.agent.core:Agent._execute_without_timeout",
    )


class _Here:
    """The current span and labels, to be taken up elsewhere."""

    def __init__(self) -> None:
        self.context = ambient.present()
        self.case, self.experiment = labels.case(), labels.experiment()


class _Resumed(Scope):
    def __init__(self, here: _Here) -> None:
        self.context = here.context
        self._labelled = ExitStack()
        self._labelled.enter_context(labels.label(case=here.case, experiment=here.experiment))

    def close(self, result: Any, error: BaseException | None) -> None:
        self._labelled.close()


def _carrying(function: Function) -> Function:
    here = _Here()
    return scoped(lambda *_, **__: _Resumed(here))(function)


def _carrying_jobs(original: Function) -> Function:
    def submit(pool: object, job: Function, /, *args: Any, **kwargs: Any) -> Any:
        # asyncio's and CrewAI's own jobs bring their context, a hundred times a kickoff.
        function = job.func if type(job) is partial else job
        if type(function) is not BuiltinMethodType or type(function.__self__) is not Context:
            job = _carried(job)
        return original(pool, job, *args, **kwargs)

    return submit


def _carried(job: Function) -> Function:
    here, in_a_span = _Here(), spans.current() is not None

    def resume(*_: Any, **__: Any) -> Scope:
        if not in_a_span:  # the worker may have been started by a run that this job is not in
            here.context = spans.lending(None)
        return _Resumed(here)

    return scoped(resume)(job)


def _lending_to_thread(original: Function) -> Function:
    """A thread may outlive the run and serve others, so it takes no label and no trace context."""

    def start(thread: Thread, *args: Any, **kwargs: Any) -> Any:
        span = spans.current()
        if span and span.run and thread.ident is None:
            with shielded("following a thread"):
                _lend(span, thread)
        return original(thread, *args, **kwargs)

    return start


def _lend(span: spans.LiveSpan, thread: Thread) -> None:
    own_run = thread.run

    def run() -> None:
        vars(thread).pop("run", None)
        ambient.attach(spans.lending(span))
        own_run()

    vars(thread)["run"] = run


def _carrying_second_argument(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and callable(args[1]):
            args = (args[0], _carrying(args[1]), *args[2:])
        return original(*args, **kwargs)

    return call


def _carrying_into_coroutine(original: Function) -> Function:
    return lambda *args, **kwargs: _carrying(original)(*args, **kwargs)


class _Relay:
    """For threads whose target cannot be wrapped: the context waits here, under the task."""

    def __init__(self) -> None:
        self._waiting: dict[int, _Here] = {}

    def leave(self, task: object) -> None:
        self._waiting[id(task)] = _Here()

    def take(self, task: object) -> Scope | None:
        here = self._waiting.pop(id(task), None)
        return _Resumed(here) if here else None

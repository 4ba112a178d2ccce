"""Carries the current span into work that starts elsewhere or later.

Python starts a thread with an empty context, so the tokens that a tool spends in one would be
missing from the run. CrewAI 1.10 does the same to its own threads, and every version starts a
stream's work only when the stream is read. Only the OpenTelemetry context and our labels are
carried: CrewAI's and the application's context variables stay as Python leaves them.
"""

from __future__ import annotations

from contextlib import ExitStack
from contextvars import Context
from dataclasses import replace
from functools import partial
from threading import Thread
from types import BuiltinMethodType
from typing import Any

from crewtrace.integrations.call_scopes import CallScope, scoped
from crewtrace.integrations.patches import Function, shaped_like
from crewtrace.tracing import context, labels, spans, workers
from crewtrace.tracing.faults import shielded


class _Here:
    """The current span and labels, to be taken up elsewhere."""

    def __init__(self) -> None:
        self.context = context.present()
        case, experiment = labels.case() or "", labels.experiment() or ""
        self.labels = replace(labels.current(), case=case, experiment=experiment)


class _Resumed(CallScope):
    def __init__(self, here: _Here) -> None:
        self.context = here.context
        self._labelled = ExitStack()
        self._labelled.enter_context(labels.taken_up(here.labels))

    def close(self, result: Any, error: BaseException | None) -> None:
        self._labelled.close()


def _carrying(function: Function) -> Function:
    here = _Here()
    return scoped(lambda *_, **__: _Resumed(here))(function)


def carry_job(original: Function) -> Function:
    def submit(pool: object, job: Function, /, *args: Any, **kwargs: Any) -> Any:
        # asyncio's and CrewAI's own jobs bring their context, a hundred times a kickoff.
        function = job.func if type(job) is partial else job
        if type(function) is not BuiltinMethodType or type(function.__self__) is not Context:
            job = carried(job)
        return original(pool, job, *args, **kwargs)

    return submit


def carried(job: Function) -> Function:
    """Wrap a job to run under the present span and labels on whichever thread takes it."""
    here, in_a_span = _Here(), spans.current() is not None

    def resume(*_: Any, **__: Any) -> CallScope:
        if not in_a_span:  # the worker may have been started by a run that this job is not in
            here.context = spans.linked_context(None)
        return _Resumed(here)

    return scoped(resume)(job)


def link_thread(original: Function) -> Function:
    """Wrap `Thread.start` to link the thread to the current span.

    A thread may outlive the run and serve others, so it takes no label and no trace context.
    """

    def start(thread: Thread, *args: Any, **kwargs: Any) -> Any:
        span = spans.current()
        if span and span.run and not span.run.ended and thread.ident is None:
            with shielded("following a thread"):
                _link(span, thread)
        return original(thread, *args, **kwargs)

    return start


def _link(span: spans.LiveSpan, thread: Thread) -> None:
    own_run, link = thread.run, spans.link_worker(span, thread, [0] * len(workers.CALLS))

    def run() -> None:
        vars(thread).pop("run", None)
        context.attach(spans.linked_context(link))
        own_run()

    vars(thread)["run"] = run


def note_join(original: Function) -> Function:
    """Wrap `join` of a thread or process. A worker that its run waits for is not shared."""

    def join(worker: Any, *args: Any, **kwargs: Any) -> Any:
        link, span = workers.of(worker), spans.current()
        linked = link.span if link else None
        if not (link and linked and span and span.run is linked.run) or linked.ended:
            return original(worker, *args, **kwargs)
        link.is_joined = True
        try:
            return original(worker, *args, **kwargs)
        finally:
            with shielded("following a worker"):
                link.is_joined = not worker.is_alive()

    return join


def carry_into_stream(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and callable(args[1]):
            args = (args[0], _carrying(args[1]), *args[2:])
        return original(*args, **kwargs)

    return call


def carry_into_coroutine(original: Function) -> Function:
    return shaped_like(original, lambda *args, **kwargs: _carrying(original)(*args, **kwargs))


class _Relay:
    """Holds a context under its task, for a thread whose target cannot be wrapped."""

    def __init__(self) -> None:
        self._waiting: dict[int, _Here] = {}

    def leave(self, task: object) -> None:
        self._waiting[id(task)] = _Here()

    def take(self, task: object) -> CallScope | None:
        here = self._waiting.pop(id(task), None)
        return _Resumed(here) if here else None


_async_tasks, _timed_tasks = _Relay(), _Relay()


def leave_task(task: object, *_: Any, **__: Any) -> None:
    _async_tasks.leave(task)


def take_task(task: object, *_: Any, **__: Any) -> CallScope | None:
    return _async_tasks.take(task)


def leave_timed_task(_agent: object, task_prompt: str, task: object, *_: Any, **__: Any) -> None:
    _timed_tasks.leave(task)


def take_timed_task(
    _agent: object, task_prompt: str, task: object, *_: Any, **__: Any
) -> CallScope | None:
    return _timed_tasks.take(task)

"""Carries a run into the workers of `multiprocessing`'s pools and of `ProcessPoolExecutor`.

A job takes along where in the run it was sent from. The worker records its calls there, and guards
them by the same rules. Unpickling a job imports this module, so it must not import CrewAI.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from crewtrace.capture import guarding, lifecycle
from crewtrace.capture.patches import Function
from crewtrace.capture.structure import threads
from crewtrace.conventions import Kind
from crewtrace.recording import ambient, recorder, spans, watchers
from crewtrace.recording.faults import shielded
from crewtrace.recording.options import Options
from crewtrace.recording.record import Attributes, Record
from crewtrace.recording.spans import LiveSpan, Run

_PLACES = ("crew", "flow", "method", "task", "agent")


def carry_job(submit: Function) -> Function:
    def wrapper(pool: object, job: Function, /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, _sent(job), *args, **kwargs)

    return wrapper


def carry_pool_job(send: Function) -> Function:
    """Wrap a method of `Pool` whose first argument is the job. `ThreadPool` inherits these."""
    from multiprocessing import pool as pools

    def wrapper(pool: object, /, *args: Any, **kwargs: Any) -> Any:
        carry = threads.carried if isinstance(pool, pools.ThreadPool) else _sent
        if args:
            args = (carry(args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs["func"] = carry(kwargs["func"])
        return send(pool, *args, **kwargs)

    return wrapper


def _sent(job: Function) -> Function:
    span, options = spans.current(), lifecycle.asked_for()
    if span is None or span.run is None or options is None:
        return job
    places: list[tuple[Kind, str, str]] = []
    outer: LiveSpan | None = span
    while outer:
        if outer.kind in _PLACES or outer is span:
            kind: Kind = outer.kind if outer.kind in _PLACES else "other"
            places.insert(0, (kind, str(outer.subject), outer.record.span_id))
        outer = outer.parent
    options = replace(options, store=options.store_path(), tracer_provider=None)
    run = span.run
    return _Job(job, span.record.trace_id, run.id, run.labels, places, options, guarding.in_force())


@dataclass
class _Job:
    function: Function
    trace_id: str
    run_id: str
    labels: Attributes
    places: list[tuple[Kind, str, str]]  # the spans around it, outermost first, with their ids
    options: Options
    enforcements: dict[guarding.Asker, guarding.Enforcement]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        guarding.adopt(self.enforcements)
        lifecycle.instrument(self.options.store, redact=self.options.redact)
        span = None
        with shielded("following a job into a process"):
            span = self._sender()
        if span is None:
            return self.function(*args, **kwargs)
        token = ambient.attach(span.context())
        try:
            return self.function(*args, **kwargs)
        finally:
            ambient.reset(token)
            if span.writer:
                span.writer.flush_export()  # a worker leaves by `os._exit`

    def _sender(self) -> LiveSpan | None:
        """A copy of the span that sent the job. Only the sender's process writes that span."""
        recorder.turn_on(self.options)  # in case only the job itself imports CrewAI
        writer = recorder.current()
        run, span = Run(self.run_id, labels=self.labels, has_history=False), None
        for kind, subject, span_id in self.places:
            record = Record.at_the_top(writer.settings.content if writer else "none", None)
            record.trace_id, record.span_id = self.trace_id, span_id
            span = LiveSpan(record, kind, subject, span, run, writer)
            if span.parent is None:
                span.is_root = True
                run.guards = tuple(make(span) for make in watchers.makers)
            for guard in run.guards:
                guard.began(span, {})
        return span

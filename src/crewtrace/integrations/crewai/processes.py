"""Carries a run into the processes that it starts, and into the workers of pools of processes.

A job takes along where in the run it was sent from. The worker records its calls there, and guards
them by the same rules. Unpickling a job imports this module, so it must not import CrewAI.
"""

from __future__ import annotations

from collections.abc import Callable, MutableSequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from crewtrace.conventions import Kind
from crewtrace.integrations.crewai import threads
from crewtrace.integrations.patches import Function
from crewtrace.tracing import context, hooks, span_writer, spans, workers
from crewtrace.tracing.faults import shielded
from crewtrace.tracing.record import Attributes, SpanRecord
from crewtrace.tracing.spans import LiveRun, LiveSpan

_PLACES = ("crew", "flow", "method", "task", "agent")
_POOLS = ("multiprocessing.pool", "concurrent.futures.process")

# Gives what a worker must call to trace and guard as this process does. `instrument` sets it.
worker_setup: Callable[[], Callable[[], None] | None] = lambda: None  # noqa: E731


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


def link_process(original: Function) -> Function:
    def start(process: Any, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as starting:
            if (span := spans.current()) and span.run and not span.run.ended:
                with shielded("following a process"):
                    held = vars(process)
                    run = held.get("run") or partial(_run_method, process)
                    if "run" in held:
                        starting.callback(held.update, run=run)
                    starting.callback(held.pop, "run", None)
                    held["run"] = _linked(span, process, run)
            return original(process, *args, **kwargs)

    return start


def _run_method(process: Any) -> None:
    """Call `process.run`. Unlike the method itself, this can always be pickled."""
    type(process).run(process)


def _linked(span: LiveSpan, process: Any, run: Function) -> Function:
    from multiprocessing.sharedctypes import RawArray

    if getattr(vars(process).get("_target"), "__module__", None) in _POOLS:
        return partial(_outside_the_run, run)
    counts: Any = RawArray("q", len(workers.CALLS))
    spans.link_worker(span, process, counts)
    counted = partial(_counted, run, counts)
    return partial(_in_the_run, counted, _sent(counted))


def _outside_the_run(run: Function) -> None:
    """Run a pool's worker, each of whose jobs brings its own run."""
    context.attach(spans.leaving())
    run()


def _in_the_run(forked: Function, spawned: Function) -> None:
    """Run a process's target in the run. A fork has the run already, and the guard's history."""
    (forked if spans.current() else spawned)()


def _counted(run: Function, counts: MutableSequence[int]) -> None:
    if span := spans.current():
        context.attach(span.context(spans.linked_context(workers.WorkerLink(span, counts))))
    run()


def _sent(job: Function) -> Function:
    span = spans.current()
    if span is None or span.run is None or (set_up := worker_setup()) is None:
        return job
    places: list[tuple[Kind, str, str]] = []
    outer: LiveSpan | None = span
    while outer:
        if outer.kind in _PLACES or outer is span:
            kind: Kind = outer.kind if outer.kind in _PLACES else "other"
            places.insert(0, (kind, str(outer.subject), outer.record.span_id))
        outer = outer.parent
    run = span.run
    return _Job(job, span.record.trace_id, run.id, run.labels, run.metadata, places, set_up)


@dataclass
class _Job:
    function: Function
    trace_id: str
    run_id: str
    labels: Attributes
    metadata: str | None
    places: list[tuple[Kind, str, str]]  # the spans around it, outermost first, with their ids
    set_up: Callable[[], None]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.set_up()
        span = None
        with shielded("following a job into a process"):
            span = self._sender()
        if span is None:
            return self.function(*args, **kwargs)
        token = context.attach(span.context())
        try:
            return self.function(*args, **kwargs)
        finally:
            context.reset(token)
            if span.writer:
                span.writer.flush_export()  # a worker leaves by `os._exit`

    def _sender(self) -> LiveSpan | None:
        """Rebuild the span that sent the job. Only the sender's process writes that span."""
        writer = span_writer.current()
        run = LiveRun(self.run_id, labels=self.labels, metadata=self.metadata, has_history=False)
        span = None
        for kind, subject, span_id in self.places:
            record = SpanRecord.at_the_top(writer.settings.content if writer else "none", None)
            record.trace_id, record.span_id = self.trace_id, span_id
            span = LiveSpan(record, kind, subject, span, run, writer)
            if span.parent is None:
                span.is_root = True
                run.guards = tuple(make(span) for make in hooks.makers)
            for guard in run.guards:
                guard.began(span, {})
        return span

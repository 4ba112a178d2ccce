"""Starts and ends spans, and tracks the run that each belongs to.

No SDK tracer is involved, so no sampler, span limit or OTEL_SDK_DISABLED can drop anything.
A span is spooled as it starts and again as it ends, which is how a killed run keeps what it had.
"""

from __future__ import annotations

import copy
import os
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, MutableSequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry import trace
from opentelemetry.context import Context, create_key

from crewtrace import conventions as names
from crewtrace.conventions import Kind
from crewtrace.errors import BudgetExceeded
from crewtrace.tracing import context, heartbeat, hooks, labels, span_writer, values, workers
from crewtrace.tracing.faults import swallow, warn_once
from crewtrace.tracing.record import Attributes, SpanRecord
from crewtrace.tracing.span_handle import Handle
from crewtrace.tracing.span_writer import SpanWriter
from crewtrace.tracing.transcript import Transcript
from crewtrace.tracing.workers import WorkerLink

_CURRENT = create_key("crewtrace.span")
_WORKER_LINK = create_key("crewtrace.worker_link")
_MISSED_KINDS = create_key("crewtrace.missed_kinds")
_NOTHING: Mapping[str, object] = {}
_STARTS_A_RUN = ("crew", "flow", "agent")
_GEN_AI: dict[Kind, tuple[str, str]] = {  # the operation, and the attribute that holds the subject
    "crew": ("invoke_workflow", names.WORKFLOW_NAME),
    "flow": ("invoke_workflow", names.WORKFLOW_NAME),
    "agent": ("invoke_agent", names.AGENT_NAME),
    "llm": ("chat", names.REQUEST_MODEL),
    "embedding": ("embeddings", names.REQUEST_MODEL),
    "tool": ("execute_tool", names.TOOL_NAME),
}
_OPERATIONS = {  # of spans that had their names before the conventions had these
    ("knowledge", "search"): "retrieval",
    ("memory", "search"): "search_memory",
    ("memory", "save"): "upsert_memory",
    ("other", "planning"): "plan",
}

# Capture could not be installed for these, so every run may be missing them.
unrecorded_kinds: set[Kind] = set()
open_runs: WeakValueDictionary[str, LiveRun] = WeakValueDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=open_runs.clear)


@dataclass(eq=False)
class LiveRun:
    id: str
    missed_kinds: set[Kind] = field(
        default_factory=unrecorded_kinds.copy
    )  # capture may have missed these
    labels: Attributes = field(default_factory=dict)  # on every span of the run
    metadata: str | None = None  # JSON, as recorded
    ended: bool = False
    open_spans: dict[LiveSpan, bool] = field(default_factory=dict)
    ended_spans: int = 0
    ended_application_spans: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)
    has_lost_spans: bool = False
    failure: BaseException | None = None  # ends the run as an error even if the crew swallowed it
    guards: tuple[hooks.RunHook[LiveSpan], ...] = ()
    stop: BudgetExceeded | None = None  # once set, nothing more starts and nothing returns
    has_history: bool = True  # False in a pool's worker, which knows only its own part
    # Workers that another run may share, and their counts of calls when that became so.
    worker_links: dict[WorkerLink[LiveSpan], tuple[int, ...]] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)  # capture's own state; never recorded

    def unseen(self) -> set[Kind]:
        """Return the kinds of span that it may be missing, as things stand."""
        return self.missed_kinds | workers.unattributed_kinds(self)

    def stop_before(self, kind: Kind, span: LiveSpan) -> BudgetExceeded | None:
        """Return the error to raise in place of the work: a copy, with a traceback of its own."""
        for guard in self.guards:
            guard.before(kind, span)
        return self.stop and copy.copy(self.stop)

    def note_loss(self, kind: Kind) -> None:
        self.has_lost_spans = True
        if kind in workers.CALLS:
            self.missed_kinds.add(kind)


class LiveSpan:
    """A span that capture has started. No method raises."""

    is_root = False  # of its run
    is_written = False  # so other threads may read its record
    ended = False
    transcript: Transcript | None = None

    def __init__(
        self,
        record: SpanRecord,
        kind: Kind,
        subject: str,
        parent: LiveSpan | None,
        run: LiveRun | None,
        writer: SpanWriter | None,
    ) -> None:
        self.record = record
        self.kind = kind
        self.subject = subject
        self.parent = parent
        self.run = run
        self.writer = writer  # None while capture is off
        self.notes: dict[str, Any] = {}  # capture's own state; never recorded

    def set(self, attributes: Mapping[str, Any]) -> None:
        """Set attributes, made safe, redacted and cut. None is left out."""
        if self.ended:
            return
        if self.writer:
            self.record.set(attributes)
        if self.transcript:
            self.transcript.set(attributes)
        for guard in self.run.guards if self.run else ():
            guard.noted(self, attributes)

    def end(self, error: BaseException | str | None = None) -> None:
        """End the span and write it. Only the first call counts."""
        if self.ended:
            return
        self.ended = True
        record, run, writer = self.record, self.run, self.writer
        try:
            record.end_ns = max(record.clock.now_ns(), record.start_ns)
            if run:
                with run.lock:
                    if not run.open_spans.pop(self, False):
                        return  # another thread has just ended it
                    run.ended_spans += 1
                    run.ended |= self.is_root
                if self.is_root:
                    open_runs.pop(run.id, None)
                    _mark(run, workers.unattributed_kinds(run))
                    workers.end(run)
                for guard in run.guards:
                    guard.ended(self, error is not None)
            if self.transcript:
                self.transcript.error = error
            if writer is None:
                return
            if run and self.is_root:
                error = run.failure or error
                _close(self, run, writer)
            if error is not None:
                _record_error(record, error)
            _write(self, writer, has_ended=True)
        except Exception as fault:
            swallow(fault, "ending a span")

    def context(self, more: Mapping[str, object] = _NOTHING) -> Context:
        """Return the present context with this span current, for `context.attach`."""
        held = {**context.present(), **more, _CURRENT: self}
        if self.writer:  # or the application's spans keep their own parents
            held[context.SPAN_KEY] = Handle(self.record)
        return Context(held)

    @contextmanager
    def entered(self) -> Iterator[LiveSpan]:
        """Make the span current inside the block, and end it after, with any exception."""
        token = context.attach(self.context())
        try:
            yield self
        except BaseException as error:
            self.end(error)
            raise
        finally:
            context.reset(token)
            self.end()


def current(within: Context | None = None) -> LiveSpan | None:
    """Return the innermost span of ours in this context. It may have ended."""
    held: Mapping[str, Any] = context.present() if within is None else within
    span: LiveSpan | None = held.get(_CURRENT)
    if (
        span is None
        and (link := held.get(_WORKER_LINK))
        and (run := link.parent_run)
        and not run.ended
    ):
        span = link.span
    return span


def linked_context(link: WorkerLink[LiveSpan] | None) -> Context:
    """Return the present context, in which the link's span is current until its run ends."""
    return Context({**context.present(), _WORKER_LINK: link})


def leaving() -> Context:
    """Return the present context without its run, for a forked process that has no part in it."""
    held = context.present().items()
    return Context({k: v for k, v in held if not isinstance(v, LiveSpan | WorkerLink | Handle)})


def link_worker(
    span: LiveSpan, worker: object, counts: MutableSequence[int]
) -> WorkerLink[LiveSpan]:
    """Link a thread or process that is about to start to the current span."""
    link = WorkerLink(span, counts, _link_of(span.run))
    workers.register(worker, link, _open_runs())
    return link


def _link_of(run: LiveRun | None) -> WorkerLink[LiveSpan] | None:
    """Return the link by which the present worker is in this run, if there is one."""
    link = context.present().get(_WORKER_LINK)
    return link if isinstance(link, WorkerLink) and link.parent_run is run else None


def _open_runs() -> list[LiveRun]:
    return [run for reference in open_runs.valuerefs() if (run := reference())]


def marking_missed(kinds: Iterable[Kind]) -> Context:
    """Return the present context, in which each new run is marked as missing these kinds."""
    return Context({**context.present(), _MISSED_KINDS: tuple(kinds)})


def note_call(kind: Kind) -> None:
    """Mark every open run as missing a call that is starting, if its own run cannot be known.

    A thread or task that has outlived the span that started it may be serving any run by now.
    """
    span = current()
    if span and not span.ended and (span.run or span.writer is None):
        return
    if span is None:
        workers.tell_ancestors(kind)
    for run in _open_runs():
        if not (span and run is span.run):
            _mark(run, [kind])


def _mark(run: LiveRun, kinds: Iterable[Kind]) -> None:
    for kind in kinds:
        run.missed_kinds.add(kind)
        calls = "tool" if kind == "tool" else "model"
        warn_once(
            f"call with no run: {calls}",
            f"a {calls} call was made outside any run, or by a worker that may serve several, so "
            f"the open runs' rules about {calls} calls are undecided. Send a worker each job with "
            "`contextvars.copy_context().run`, or use a standard pool.",
        )


def start(
    kind: Kind,
    subject: str,
    attributes: Mapping[str, Any] | None = None,
    *,
    parent: LiveSpan | None = None,
    within: Context | None = None,
) -> LiveSpan:
    """Open a span under `parent`, or else under the current span. It does not become current.

    Its name, operation and name attribute follow from `kind` and `subject`. A crew, flow or agent
    outside any run starts one; its default case is a digest of `subject` and the INPUTS attribute.
    """
    attributes = attributes or {}
    caller = None
    if parent is None:
        held = context.present() if within is None else within
        caller, parent = held.get(context.SPAN_KEY), current(held)
    if parent and kind in _STARTS_A_RUN and not _holds_kickoffs(parent):
        parent = None
    if parent:
        record = parent.record.beneath(None if caller is None else stored_copy(caller))
        span = LiveSpan(record, kind, subject, parent, parent.run, parent.writer)
    else:
        writer = span_writer.current()
        record = SpanRecord.at_the_top(
            writer.settings.content if writer else "none", _foreign(caller)
        )
        span = LiveSpan(record, kind, subject, None, None, writer)
    try:
        if parent is None and kind in _STARTS_A_RUN:
            _begin_run(span)
        if run := span.run:
            run.open_spans[span] = True
            if kind in workers.CALLS and (link := _link_of(run)):
                link.count(kind)
            for guard in run.guards:
                guard.began(span, attributes)
        if parent and parent.transcript:
            span.transcript = parent.transcript.begin(kind, subject, attributes)
        if span.writer or (run and run.guards and span.is_root):  # a guard reads the labels
            record.name, record.span_kind, heading = _heading(kind, str(subject))
            record.attributes = heading | run.labels if run else heading.copy()
            if run and span.is_root:
                _label(record, run, attributes.get(names.INPUTS))
            record.set(attributes)
        if span.writer:
            _write(span, span.writer)
            span.is_written = True
            if span.is_root and span.writer.has_heartbeat:
                heartbeat.keep_ticking(_tick, lambda: bool(_open_runs()))
    except Exception as error:
        swallow(error, "starting a span")
    return span


def _tick() -> None:
    by_writer: dict[SpanWriter, list[SpanRecord]] = {}
    for run in _open_runs():
        for span in run.open_spans.copy():
            if span.is_written and span.writer and span.writer.has_heartbeat:
                by_writer.setdefault(span.writer, []).append(span.record)
    for writer, records in by_writer.items():
        writer.tick(records)


def _holds_kickoffs(span: LiveSpan) -> bool:
    """Tell whether a kickoff under this span joins its run. A context can outlive its run."""
    return span.run is not None and (not span.run.ended or not span.ended or span.kind == "task")


def _foreign(caller: object) -> trace.SpanContext | None:
    """Return the context of the application's span, whose trace a run joins."""
    if isinstance(caller, trace.Span) and not isinstance(caller, Handle):
        outside = caller.get_span_context()
        return outside if outside.is_valid else None
    return None


def stored_copy(span: object) -> SpanRecord | None:
    """Return our record of one of the application's spans, if it is being stored."""
    copy: SpanRecord | None = getattr(span, "_crewtrace_copy", None)
    return copy


def _begin_run(root: LiveSpan) -> None:
    record = root.record
    root.run = LiveRun(secrets.token_hex(16) if record.parent_id else record.trace_id)
    root.is_root = True
    root.run.missed_kinds.update(context.present().get(_MISSED_KINDS) or ())  # type: ignore[arg-type]
    open_runs[root.run.id] = root.run
    for block in labels.current().blocks:
        block.run_ids.append(root.run.id)
    workers.begin(root.run)
    root.run.guards = tuple(make(root) for make in hooks.makers)


def _heading(kind: Kind, subject: str) -> tuple[str, trace.SpanKind, Attributes]:
    subject = values.short_text(subject, values.LONGEST_NAME)
    attributes: Attributes = {names.KIND: kind, names.SUBJECT: subject}
    operation, subject_key = _GEN_AI.get(kind, (kind, None))
    if subject_key:
        attributes |= {names.OPERATION: operation, subject_key: subject}
        if subject_key == names.WORKFLOW_NAME:  # the conventions now name it as they do an agent
            attributes[names.AGENT_NAME] = subject
    elif (kind, subject) in _OPERATIONS:
        attributes[names.OPERATION] = _OPERATIONS[kind, subject]
    span_kind = trace.SpanKind.CLIENT if kind in ("llm", "embedding") else trace.SpanKind.INTERNAL
    return f"{operation} {subject}".strip(), span_kind, attributes


def _label(root: SpanRecord, run: LiveRun, inputs: object) -> None:
    case = labels.case() or values.case_digest(str(root.attributes[names.SUBJECT]), inputs)
    given = labels.current()
    run.labels = root.safe(
        {names.RUN_ID: run.id, names.CASE: case, names.EXPERIMENT: labels.experiment()}
        | {names.USER: given.user or None}
        | dict.fromkeys((names.SESSION, names.CONVERSATION), given.session or None)
        | {names.FIRST_RUN_ID: (given.first_run_id or run.id) if given.is_continuation else None}
    )
    root.set({names.RUN_ROOT: True, names.GIT_COMMIT: labels.git_commit()})
    root.set({names.METADATA: given.metadata or None})
    run.metadata = str(root.attributes.get(names.METADATA) or "") or None
    root.attributes |= run.labels


def _record_error(record: SpanRecord, error: BaseException | str) -> None:
    message, kind = error, "error"
    if isinstance(error, BaseException):
        message = kind = type(error).__name__
        with suppress(Exception):  # __str__ is the user's code
            message = f"{kind}: {error}".removesuffix(": ")
    record.attributes.setdefault(names.ERROR_TYPE, kind)
    record.error = values.short_text(str(message), values.LONGEST_ERROR)


def _write(span: LiveSpan, writer: SpanWriter, *, has_ended: bool = False) -> None:
    if not writer.write(span.record, has_ended) and has_ended and span.run:
        span.run.note_loss(span.kind)


def _close(root: LiveSpan, run: LiveRun, writer: SpanWriter) -> None:
    # Open spans get no invented end. They are written as they now stand, and again if they end.
    for span in list(run.open_spans):
        if not writer.write(span.record, False):
            run.note_loss(span.kind)
    expected = run.ended_spans + run.ended_application_spans
    if run.has_lost_spans:  # or those that end later would make up the number
        expected += len(run.open_spans)
    root.record.attributes[names.RUN_SPANS] = expected
    root.record.as_exported = {names.RUN_SPANS: run.ended_spans}  # the application exports its own
    # A library's seams are found missing as it is imported, which may be during the run.
    if missed_kinds := run.missed_kinds | unrecorded_kinds:
        root.record.attributes[names.RUN_BLIND] = tuple(sorted(missed_kinds))

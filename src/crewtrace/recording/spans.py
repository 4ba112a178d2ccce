"""Spans that are still open, and the run they belong to.

No SDK tracer is involved, so no sampler, span limit or OTEL_SDK_DISABLED can drop anything.
A span is spooled as it starts and again as it ends, which is how a killed run keeps what it had.
"""

from __future__ import annotations

import copy
import os
import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import Token
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import context, trace

from crewtrace import conventions as names
from crewtrace.conventions import Kind
from crewtrace.errors import BudgetExceeded
from crewtrace.recording import labels, recorder, values, watchers
from crewtrace.recording.clock import Clock
from crewtrace.recording.faults import swallow
from crewtrace.recording.handle import Handle
from crewtrace.recording.record import Attributes, Record
from crewtrace.recording.recorder import Recorder
from crewtrace.recording.transcript import Transcript

_CURRENT = context.create_key("crewtrace.span")
_LENT = context.create_key("crewtrace.lent_span")
_STARTS_A_RUN = ("crew", "flow", "agent")
# A model call's start or an agent's start or end follows these at once, and takes them along.
_CAN_WAIT = {("task", False), ("step", False), ("step", True)}  # the kind, and whether it has ended
_GEN_AI: dict[Kind, tuple[str, str]] = {  # the operation, and the attribute that holds the subject
    "crew": ("invoke_workflow", names.WORKFLOW_NAME),
    "flow": ("invoke_workflow", names.WORKFLOW_NAME),
    "agent": ("invoke_agent", names.AGENT_NAME),
    "llm": ("chat", names.REQUEST_MODEL),
    "tool": ("execute_tool", names.TOOL_NAME),
}

# Capture could not be installed for these, so every run is blind to them.
unrecorded_kinds: set[Kind] = set()


@dataclass(eq=False)
class Run:
    id: str
    blind: set[Kind] = field(default_factory=unrecorded_kinds.copy)  # capture may have missed these
    labels: Attributes = field(default_factory=dict)  # on every span of the run
    ended: bool = False
    open_spans: dict[LiveSpan, None] = field(default_factory=dict)
    unwritten: dict[Record, bool] = field(default_factory=dict)  # and whether each has ended
    ended_spans: int = 0
    ended_application_spans: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)
    has_lost_spans: bool = False
    failure: BaseException | None = None  # ends the run as an error even if the crew swallowed it
    guards: tuple[watchers.Watcher, ...] = ()
    stop: BudgetExceeded | None = None  # once set, nothing more starts and nothing returns

    def stop_before(self, kind: Kind, span: LiveSpan) -> BudgetExceeded | None:
        """The error to raise in place of the work. A copy, since each has its own traceback."""
        for guard in self.guards:
            guard.before(kind, span)
        return self.stop and copy.copy(self.stop)

    def note_loss(self, kind: Kind) -> None:
        self.has_lost_spans = True
        if kind in ("tool", "llm"):
            self.blind.add(kind)


class LiveSpan:
    """No method raises."""

    def __init__(
        self,
        record: Record,
        kind: Kind,
        subject: str,
        parent: LiveSpan | None,
        run: Run | None,
        writer: Recorder | None,
    ) -> None:
        self.record = record
        self.kind = kind
        self.subject = subject
        self.parent = parent
        self.run = run
        self.writer = writer  # None while capture is off
        self.is_root = False  # of its run
        self.ended = False
        self.notes: dict[str, Any] = {}  # capture's own state; never recorded
        self.trace_state: trace.TraceState | None = None
        self.transcript: Transcript | None = None

    def set(self, attributes: Mapping[str, Any]) -> None:
        """None is left out. Any other value is made safe, redacted and cut."""
        if self.ended:
            return
        if self.writer:
            self.record.set(attributes)
        if self.transcript:
            self.transcript.set(attributes)
        for guard in self.run.guards if self.run else ():
            guard.noted(self, attributes)

    def end(self, error: BaseException | str | None = None) -> None:
        """Only the first call counts."""
        if self.ended:
            return
        self.ended = True
        try:
            self._end(error)
        except Exception as fault:
            swallow(fault, "ending a span")

    def _end(self, error: BaseException | str | None) -> None:
        record, run, writer = self.record, self.run, self.writer
        record.end_ns = max(record.clock.now_ns(), record.start_ns)
        if run and not _leave(self, run):
            return
        if self.transcript:
            self.transcript.error = error
        for guard in run.guards if run else ():
            guard.ended(self, error is not None)
        if writer is None:
            return
        if run and self.is_root:
            error = run.failure or error
        if error is not None:
            _record_error(record, error)
        if run and self.is_root:
            _close(self, run, writer)
        else:
            _write(self, writer, has_ended=True)

    def context(self) -> context.Context:
        """The present context with this span current, for `opentelemetry.context.attach`."""
        if self.writer is None:  # the application's spans keep their own parents
            return context.set_value(_CURRENT, self)
        handle = Handle(self.record, self.trace_state)
        return context.set_value(_CURRENT, self, trace.set_span_in_context(handle))

    @contextmanager
    def entered(self) -> Iterator[LiveSpan]:
        """Current inside the block, and ended with it. An exception is recorded and passes on."""
        token = context.attach(self.context())
        try:
            yield self
        except BaseException as error:
            self.end(error)
            raise
        finally:
            reset(token)
            self.end()


def reset(token: Token[Any]) -> None:
    """`context.detach` would log an error for a coroutine that is closed from another context."""
    try:  # noqa: SIM105 (`suppress` costs three calls)
        token.var.reset(token)
    except ValueError:
        pass


def current(within: context.Context | None = None) -> LiveSpan | None:
    """The innermost span of ours in this context. It may have ended."""
    held = context.get_current() if within is None else within
    if isinstance(span := held.get(_CURRENT), LiveSpan):
        return span
    lent = held.get(_LENT)
    return lent if isinstance(lent, LiveSpan) and lent.run and not lent.run.ended else None


def lending(span: LiveSpan | None) -> context.Context:
    """The present context, in which `span` stands in for a current span until its run ends."""
    return context.set_value(_LENT, span)


def start(
    kind: Kind,
    subject: str,
    attributes: Mapping[str, Any] | None = None,
    *,
    parent: LiveSpan | None = None,
) -> LiveSpan:
    """Open a span under `parent`, or else under the current span. It does not become current.

    Its name, operation and name attribute follow from `kind` and `subject`. A crew, flow or agent
    outside any run starts one; its default case is a digest of `subject` and the INPUTS attribute.
    """
    attributes = attributes or {}
    caller = None if parent else trace.get_current_span()
    parent = parent or current()
    if parent and kind in _STARTS_A_RUN and not _holds_kickoffs(parent):
        parent = None

    writer = parent.writer if parent else recorder.current()
    clock = parent.record.clock if parent else Clock()
    record = Record(
        trace_id=0,
        span_id=int.from_bytes(os.urandom(8), "big") or 1,
        parent_id=None,
        name=kind,
        start_ns=clock.now_ns(),
        clock=clock,
        content=writer.settings.content if writer else "none",
        span_kind=trace.SpanKind.CLIENT if kind == "llm" else trace.SpanKind.INTERNAL,
    )
    span = LiveSpan(record, kind, subject, parent, parent.run if parent else None, writer)
    try:
        _place(span, caller)
        if parent is None and kind in _STARTS_A_RUN:
            span.run = Run(secrets.token_hex(16) if record.parent_id else f"{record.trace_id:032x}")
            span.is_root = True
            span.run.guards = tuple(make(span) for make in watchers.makers)
        if span.run:
            span.run.open_spans[span] = None
            for guard in span.run.guards:
                guard.began(span, attributes)
        if parent and parent.transcript:
            span.transcript = parent.transcript.begin(kind, subject, attributes)
        if writer:
            _describe(span, attributes)
            _write(span, writer, has_ended=False)
    except Exception as error:
        swallow(error, "starting a span")
    return span


def _holds_kickoffs(span: LiveSpan) -> bool:
    """A context can outlive its run, in a background job say. A kickoff there is a new run."""
    return span.run is not None and (not span.run.ended or not span.ended or span.kind == "task")


def _place(span: LiveSpan, caller: trace.Span | None) -> None:
    record = span.record
    if span.parent:
        # Only a stored span can be a parent inside a run; anything else would leave an orphan.
        above = stored_copy(caller)
        if above is None or above.trace_id != span.parent.record.trace_id:
            above = span.parent.record
        record.trace_id, record.parent_id = above.trace_id, above.span_id
        span.trace_state = span.parent.trace_state
    elif caller and not isinstance(caller, Handle) and caller.get_span_context().is_valid:
        outside = caller.get_span_context()
        record.trace_id, record.parent_id = outside.trace_id, outside.span_id
        span.trace_state = outside.trace_state
    else:
        record.trace_id = secrets.randbits(128) or 1


def stored_copy(span: trace.Span | None) -> Record | None:
    """Our record of one of the application's spans, if it is being stored."""
    copy: Record | None = getattr(span, "_crewtrace_copy", None)
    return copy


def _describe(span: LiveSpan, attributes: Mapping[str, Any]) -> None:
    record = span.record
    subject = values.short_text(str(span.subject), values.LONGEST_NAME)
    record.attributes = {names.KIND: span.kind, names.SUBJECT: subject}
    operation, subject_key = _GEN_AI.get(span.kind, (span.kind, None))
    if subject_key:
        record.attributes |= {names.OPERATION: operation, subject_key: subject}
    record.name = f"{attributes.get(names.OPERATION) or operation} {subject}".strip()
    if span.run and span.is_root:
        case = labels.case() or values.case_digest(subject, attributes.get(names.INPUTS))
        span.run.labels = record.safe(
            {names.RUN_ID: span.run.id, names.CASE: case, names.EXPERIMENT: labels.experiment()}
        )
        record.set({names.RUN_ROOT: True, names.GIT_COMMIT: labels.git_commit()})
    if span.run:
        record.attributes |= span.run.labels
    record.set(attributes)


def _record_error(record: Record, error: BaseException | str) -> None:
    message, kind = error, "error"
    if isinstance(error, BaseException):
        message = kind = type(error).__name__
        with suppress(Exception):  # __str__ is the user's code
            message = f"{kind}: {error}".removesuffix(": ")
    record.attributes.setdefault(names.ERROR_TYPE, kind)
    record.error = values.short_text(str(message), values.LONGEST_ERROR)


def _leave(span: LiveSpan, run: Run) -> bool:
    """False when another thread has just ended the span."""
    with run.lock:
        if span not in run.open_spans:
            return False
        del run.open_spans[span]
        run.ended_spans += 1
        run.ended |= span.is_root
        return True


def _write(span: LiveSpan, writer: Recorder, *, has_ended: bool) -> None:
    records = {span.record: has_ended}
    if run := span.run:
        with run.lock:
            run.unwritten |= records
            if (span.kind, has_ended) in _CAN_WAIT and not run.ended:
                return
            records, run.unwritten = run.unwritten, {}
    if not writer.write(records) and run and any(records.values()):
        run.note_loss(span.kind if has_ended else "step")


def _close(root: LiveSpan, run: Run, writer: Recorder) -> None:
    # Open spans get no invented end. They are written as they now stand, and again if they end.
    for span in list(run.open_spans):
        if not writer.write({span.record: False}):
            run.note_loss(span.kind)
    expected = run.ended_spans + run.ended_application_spans
    if run.has_lost_spans:  # or those that end later would make up the number
        expected += len(run.open_spans)
    root.record.attributes[names.RUN_SPANS] = expected
    root.record.as_exported = {names.RUN_SPANS: run.ended_spans}  # the application exports its own
    if run.blind:
        root.record.attributes[names.RUN_BLIND] = tuple(sorted(run.blind))
    _write(root, writer, has_ended=True)

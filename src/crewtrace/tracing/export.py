"""Exports finished spans to an OTLP endpoint, or to the application's own provider."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from crewtrace import conventions as names
from crewtrace.tracing.faults import described, warn_once
from crewtrace.tracing.record import SpanRecord
from crewtrace.tracing.settings import Content, Environment
from crewtrace.tracing.span_handle import SAMPLED
from crewtrace.tracing.values import is_allowed

LARGEST_QUEUE = 32 << 20  # bytes, roughly
LARGEST_BATCH = 1 << 20  # gRPC servers refuse 4 MiB, and a character may take several bytes
_GATHER_S = 0.5
_PATIENCE_S = 2.0  # a request that has taken this long is not waited for
THREAD_NAME = "crewtrace-export"
_SCOPE = InstrumentationScope(names.SCOPE_NAME)


def readable(record: SpanRecord, resource: Resource, content: Content) -> ReadableSpan:
    def span_context(span_id: str) -> trace.SpanContext:
        ids = int(record.trace_id, 16), int(span_id, 16)
        return trace.SpanContext(*ids, is_remote=False, trace_flags=SAMPLED)

    error = record.visible_error(content)
    attributes: dict[str, Any] = record.visible_attributes(content) | (record.as_exported or {})
    events: tuple[tuple[str, int, dict[str, Any]], ...] = record.events
    return ReadableSpan(
        record.name,
        span_context(record.span_id),
        span_context(record.parent_id) if record.parent_id else None,
        resource,
        attributes,
        events=[
            Event(name, {k: v for k, v in details.items() if is_allowed(k, content)}, time_ns)
            for name, time_ns, details in events
        ],
        kind=record.span_kind,
        status=trace.Status() if error is None else trace.Status(trace.StatusCode.ERROR, error),
        start_time=record.start_ns,
        end_time=record.end_ns,
        instrumentation_scope=_SCOPE,
    )


def size_of(span: ReadableSpan) -> int:
    return 1000 + sum(len(v) for v in (span.attributes or {}).values() if isinstance(v, str))


def hand_to(provider: Any, record: SpanRecord, content: Content) -> None:
    if isinstance(provider, trace.ProxyTracerProvider):
        provider = trace.get_tracer_provider()  # it stood for whichever would be set later
    # The SDK has no public way to take a span whose ids are already chosen.
    processor = getattr(provider, "_active_span_processor", None)
    if processor is None:
        warn_once("provider", "tracer_provider is not an SDK TracerProvider; it gets no spans.")
    elif str(provider.resource.attributes.get("service.name")).lower() == "crewai-telemetry":
        warn_once("provider", "tracer_provider is CrewAI's own telemetry; it gets no spans.")
    else:
        processor.on_end(readable(record, provider.resource, content))


class OtlpExport:
    """Exports from a bounded queue in a daemon thread.

    The SDK's own processor would hold up exit for a dead endpoint.
    """

    def __init__(self, settings: Environment, resource: Resource, lost: Callable[[int, str], None]):
        self._settings = settings
        self._resource = resource
        self._lost = lost
        self._queue: deque[tuple[ReadableSpan, int]] = deque()
        self._queued_bytes = 0
        self._sending = 0
        self._sending_since: float | None = None
        self._failing = False
        self._closed = False
        self._changed = threading.Condition()
        self._hurry = threading.Event()
        threading.Thread(target=self._work, name=THREAD_NAME, daemon=True).start()

    def add(self, record: SpanRecord) -> None:
        span = readable(record, self._resource, self._settings.export_content)
        size = size_of(span)
        with self._changed:
            if self._queued_bytes + size > LARGEST_QUEUE:
                self._give_up(1, "the queue is full")
                return
            self._queue.append((span, size))
            self._queued_bytes += size
            self._changed.notify_all()
        if names.RUN_ROOT in record.attributes:
            self._hurry.set()

    def flush(self, timeout_s: float) -> bool:
        """Wait while the endpoint keeps answering. True when everything has been accepted."""
        deadline = time.monotonic() + timeout_s
        with self._changed:
            while self._queue or self._sending:
                self._hurry.set()
                now = time.monotonic()
                patience = _PATIENCE_S / 10 if self._failing else _PATIENCE_S
                left = min(deadline, (self._sending_since or now) + patience) - now
                if left <= 0:
                    return False
                self._changed.wait(left)
            return not self._failing

    def close(self, timeout_s: float) -> None:
        self.flush(timeout_s)
        with self._changed:
            if unsent := len(self._queue) + self._sending:
                self._give_up(unsent, "no answer in time")
            self._closed = True
            self._queue.clear()
            self._changed.notify_all()

    def _work(self) -> None:
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        exporter = None
        while batch := self._next_batch():
            try:
                exporter = exporter or official_exporter(self._settings.protocol)
                self._sending_since = time.monotonic()
                sent = exporter.export(batch) is SpanExportResult.SUCCESS
                failure = None if sent else "it refused them or did not answer"
            except Exception as error:
                failure = described(error)
            with self._changed:
                if failure and not self._closed:
                    self._give_up(len(batch), failure)
                self._failing, self._sending, self._sending_since = bool(failure), 0, None
                self._changed.notify_all()
        if exporter:
            exporter.shutdown()

    def _next_batch(self) -> list[ReadableSpan]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
        self._hurry.wait(_GATHER_S)
        batch: list[ReadableSpan] = []
        with self._changed:
            room = LARGEST_BATCH
            while self._queue and (not batch or self._queue[0][1] <= room):
                span, size = self._queue.popleft()
                batch.append(span)
                room -= size
                self._queued_bytes -= size
            if not self._queue:
                self._hurry.clear()
            self._sending = len(batch)
        return batch

    def _give_up(self, spans: int, why: str) -> None:
        warn_once(
            "export",
            f"spans could not be sent to the OTLP endpoint ({why}). The local store is not "
            "affected. A sidecar with a token needs it in OTEL_EXPORTER_OTLP_HEADERS. "
            "`crewtrace doctor` shows the export settings.",
        )
        self._lost(spans, f"not exported: {why}")


def official_exporter(protocol: str) -> SpanExporter:
    """Make the official exporter, which reads its endpoint, headers and TLS from variables."""
    make: Callable[[], SpanExporter]
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        make = over_grpc.OTLPSpanExporter
    else:
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        make = over_http.OTLPSpanExporter
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("opentelemetry.exporter."):
            logging.getLogger(name).addFilter(_is_from_another_thread)
    return make()


def _is_from_another_thread(entry: logging.LogRecord) -> bool:
    """Filter out our exporter's log of every retry, and leave the application's alone."""
    return entry.threadName != THREAD_NAME

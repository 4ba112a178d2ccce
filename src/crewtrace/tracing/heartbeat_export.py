"""Sends open spans and heartbeats to the OTLP endpoint, in requests that hold no span.

It has an exporter and a thread of its own, so that no finished span ever waits for a heartbeat.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from opentelemetry import context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from crewtrace import conventions as names
from crewtrace.tracing import export, heartbeat
from crewtrace.tracing.faults import shielded
from crewtrace.tracing.record import SpanRecord
from crewtrace.tracing.settings import Environment

Send = Callable[[list[ReadableSpan]], bool]


class HeartbeatExport:
    """Sends each open span once, and then only heartbeats. A failure is left to the next one."""

    def __init__(self, settings: Environment, resource: Resource) -> None:
        self._settings = settings
        self._resource = resource
        self._sent: set[str] = set()  # ids of the open spans that the endpoint has taken
        self._is_failing = False
        self._send: Send | None = None
        self._thread: threading.Thread | None = None

    def offer(self, records: Sequence[SpanRecord], is_beat: bool) -> None:
        """Send what is new among the open spans, and a heartbeat if one is due."""
        if self._thread and self._thread.is_alive():
            return
        has_news = not self._is_failing and any(r.span_id not in self._sent for r in records)
        if is_beat or has_news:
            self._thread = threading.Thread(
                target=self._work, args=(records,), name=export.THREAD_NAME, daemon=True
            )
            self._thread.start()

    def _work(self, records: Sequence[SpanRecord]) -> None:
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        self._is_failing = True
        with suppress(Exception):  # the export of finished spans says why it cannot be made
            self._send = self._send or _sender(self._settings.protocol)
        with shielded("exporting a heartbeat"), suppress(OSError):
            spans, sent = self._request(records)
            if self._send and self._send(spans):
                self._sent, self._is_failing = sent, False

    def _request(self, records: Sequence[SpanRecord]) -> tuple[list[ReadableSpan], set[str]]:
        """Give the spans to send, and the ids of those that the endpoint will then have."""
        settings, room = self._settings, export.LARGEST_BATCH
        spans, sent = [], self._sent & {record.span_id for record in records}
        for record in records:
            if record.span_id not in sent and room > 0:
                sent.add(record.span_id)
                copy = heartbeat.whole(record, settings)
                spans.append(export.readable(copy, self._resource, settings.export_content))
                room -= export.size_of(spans[-1])
            elif names.RUN_ROOT in record.attributes:
                copy = heartbeat.brief(record, settings)
                spans.append(export.readable(copy, self._resource, settings.export_content))
        return spans, sent


def _sender(protocol: str) -> Send:
    """Use the official exporter's connection. It has no public way to send a request of ours."""
    exporter: Any = export.official_exporter(protocol)

    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    from crewtrace.ingest.heartbeat_requests import wrapped

    if protocol == "grpc":
        exporter._translate_data = lambda spans: wrapped(encode_spans(spans))
        return lambda spans: exporter.export(spans) is SpanExportResult.SUCCESS

    def post(spans: list[ReadableSpan]) -> bool:
        body = wrapped(encode_spans(spans)).SerializeToString()
        if hasattr(exporter, "_client"):
            return bool(exporter._client.export(body).success)
        return bool(exporter._export(body).ok)  # as older versions have it

    return post

"""Writes this process's spans to the spool, and to whatever exports them."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Sequence
from time import monotonic
from typing import Any

from opentelemetry.sdk.resources import Resource

from crewtrace import conventions as names
from crewtrace import redaction
from crewtrace.errors import CrewtraceError
from crewtrace.store import processes
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter
from crewtrace.tracing import (
    auto_fold,
    export,
    heartbeat,
    hooks,
    losses,
    run_ledger,
    settings,
    values,
)
from crewtrace.tracing.faults import described, shielded, warn_once
from crewtrace.tracing.frame_payload import Envelope
from crewtrace.tracing.heartbeat_export import HeartbeatExport
from crewtrace.tracing.record import SpanRecord
from crewtrace.tracing.settings import TracingOptions

FLUSH_TIMEOUT_S = 5.0


class SpanWriter:
    """Spools and exports spans under one set of settings. No method raises."""

    def __init__(self, store: str, chosen: settings.Environment, tracer_provider: Any) -> None:
        self.store_path = store
        self.settings = chosen
        self.tracer_provider = tracer_provider
        self.location = locate(store)
        self._resource = _resource()
        self._own_envelope = Envelope(_safe(self._resource), names.SCOPE_NAME)
        self._is_handing_on = tracer_provider is not None or bool(chosen.endpoint)
        self._envelopes: dict[tuple[int, str], tuple[Resource, Envelope]] = {}
        self._spool = SpoolWriter(self.location)
        self.start_afresh()

    def start_afresh(self) -> None:
        """Reset locks, threads and counts, as a forked child must."""
        self._lock = threading.RLock()
        self._export: export.OtlpExport | None = None
        self._folder = auto_fold.AutoFold(self.location)
        self._unreported: Counter[str] = Counter()
        self._closed = False
        self.has_heartbeat = self.settings.heartbeat_s > 0
        self._heartbeat_export = HeartbeatExport(self.settings, self._resource)
        self._next_beat = 0.0
        self._is_registered = False
        self._open_runs: set[str] = set()  # by their top spans' ids

    def write(self, record: SpanRecord, has_ended: bool) -> bool:
        """Spool the span, and export it too if it has ended. False means that it was not stored."""
        is_root = names.RUN_ROOT in record.attributes
        if is_root and not has_ended and self.has_heartbeat:
            is_stored = self._store_first_beat(record)
        else:
            is_stored = self._store(record, self._own_envelope)
        if has_ended and self._is_handing_on:
            self._hand_on(record)
        if is_root:
            if has_ended:
                self._open_runs.discard(record.span_id)
                self._report_losses()
                is_guarded_turn = hooks.makers and names.SESSION in record.attributes
                if is_guarded_turn or names.PAUSED in record.attributes:
                    with shielded("sending a run to the store"):
                        self._folder.send_to_server()
            else:
                run_id = str(record.attributes.get(names.RUN_ID))
                run_ledger.note(run=run_id, store=str(self.location))
        return is_stored

    def _store_first_beat(self, root: SpanRecord) -> bool:
        self._open_runs.add(root.span_id)
        is_stored = self._store(heartbeat.whole(root, self.settings), self._own_envelope)
        if is_stored and not self._is_registered:
            self._is_registered = True
            processes.register(self.location)
        return is_stored

    def tick(self, open_spans: Sequence[SpanRecord]) -> None:
        """Tell the store and the endpoint that these runs are alive, if that is due."""
        every_s, due = self.settings.heartbeat_s, []
        if monotonic() >= self._next_beat:
            self._next_beat = monotonic() + every_s - heartbeat.TICK_S / 2
            roots = (each for each in open_spans if names.RUN_ROOT in each.attributes)
            due = [root for root in roots if root.clock.now_ns() - root.start_ns >= every_s * 1e9]
        for root in due:
            self._store(heartbeat.brief(root, self.settings), self._own_envelope)
        if due:
            self._folder.send_to_server()
        if self.settings.endpoint and not self._closed:
            self._heartbeat_export.offer(open_spans, is_beat=bool(due))

    def store_foreign(self, record: SpanRecord, resource: Resource) -> None:
        """Spool a span of the application's, which exports it itself."""
        with shielded("storing the application's span"):
            self._store(record, self._envelope(resource, record.scope))

    def _store(self, record: SpanRecord, envelope: Envelope) -> bool:
        """Spool the span, and return whether that worked."""
        try:
            payload = envelope.around([record])
            self._spool.append(payload)
        except Exception as error:
            reason = described(error)
            warn_once(
                "spool",
                f"spans cannot be written to {self.location} ({reason}). The crew is not "
                "affected, but its runs will be missing or incomplete. Try `crewtrace doctor`.",
            )
            if record.end_ns is not None:
                self._lost(1, f"not stored: {reason}")
            return False
        self._folder.spooled(len(payload))
        return True

    def flush_export(self) -> None:
        if self._export:
            with shielded("flushing"):
                self._export.flush(FLUSH_TIMEOUT_S)

    def flush(self) -> None:
        self.flush_export()
        self._report_losses()
        self._folder.fold_now()

    def close(self) -> None:
        with shielded("closing the store"):
            self._closed = True
            self._spool.close()
            if self._is_registered and not self._open_runs:
                processes.unregister(self.location)
            if self._export:
                self._export.close(FLUSH_TIMEOUT_S)
            self._report_losses()
            self._folder.fold_now()

    def _hand_on(self, record: SpanRecord) -> None:
        if self.tracer_provider is not None:
            with shielded("handing a span to tracer_provider"):
                export.hand_to(self.tracer_provider, record, self.settings.export_content)
        if self.settings.endpoint and not self._closed:
            with shielded("exporting a span"):
                self._exporter().add(record)

    def _exporter(self) -> export.OtlpExport:
        with self._lock:
            if self._export is None:
                self._export = export.OtlpExport(self.settings, self._resource, self._lost)
            return self._export

    def _envelope(self, resource: Resource, scope: str) -> Envelope:
        known = self._envelopes.get((id(resource), scope))
        if known is None:
            if len(self._envelopes) > 256:
                self._envelopes.clear()
            # Holding the resource keeps its id from being given to another.
            known = resource, Envelope(_safe(resource), scope)
            self._envelopes[id(resource), scope] = known
        return known[1]

    def _lost(self, spans: int, reason: str) -> None:
        if reason not in self._unreported and len(self._unreported) >= 20:
            reason = reason.partition(":")[0]
        self._unreported[reason] += spans

    def _report_losses(self) -> None:
        for reason, spans in list(self._unreported.items()):
            if losses.note(self.location.folder, spans, reason):
                self._unreported -= Counter({reason: spans})


def _safe(resource: Resource) -> dict[str, Any]:
    return {key: values.recorded(key, value)[0] for key, value in resource.attributes.items()}


def _resource() -> Resource:
    attributes = _safe(Resource.create())
    if str(attributes.get("service.name")).startswith("unknown_service"):
        attributes["service.name"] = "crewai"
    return Resource(attributes)


_lock = threading.RLock()
_options: TracingOptions | None = None
_writer: SpanWriter | None = None


def turn_on(options: TracingOptions) -> None:
    global _options
    _options = options


def turn_off() -> None:
    global _options, _writer
    with _lock:
        closing, _options, _writer = _writer, None, None
    if closing:
        closing.has_heartbeat = False
        closing.close()


def flush() -> None:
    if writer := _writer:
        writer.flush()


def current(otherwise: TracingOptions | None = None) -> SpanWriter | None:
    """Return the writer for a span that starts now, or None when capture is off.

    `otherwise` has the options to use if capture was never turned on.
    """
    global _writer
    with shielded("reading its settings"), _lock:
        if (options := _options or otherwise) is None:
            return None
        chosen = settings.read()
        for problem in chosen.problems:
            warn_once(problem, problem)
        if chosen.disabled:
            return None
        try:
            redaction.configure(options.redact)
            wanted = (options.store_path(), chosen, options.tracer_provider)
            last = _writer
            if last is None or wanted != (last.store_path, last.settings, last.tracer_provider):
                _writer = SpanWriter(*wanted)
                if last:  # closing may wait for an endpoint, and the crew must not
                    threading.Thread(target=last.close, name="crewtrace-close").start()
        except CrewtraceError as error:
            warn_once("settings", f"nothing is being captured: {error}")
            return None
        return _writer
    return None


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if _writer:
        _writer.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

"""Passing received spans on, through a queue on disk that outlasts an outage or a restart.

The queue is a second spool. A file is deleted once all of it is sent, so a restart may send part
of a file twice, and never skips any.
"""

from __future__ import annotations

import hashlib
import random
import threading
from collections import deque
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from crewtrace import conventions as names
from crewtrace.ingest import otlp_proto
from crewtrace.ingest.otlp_encoder import to_protobuf
from crewtrace.model.span import STATUS_ERROR, Span, json_text
from crewtrace.server.activity import Activity
from crewtrace.server.background import POLL_S, Chore
from crewtrace.server.endpoint import Endpoint, Refused, TooLarge, Unavailable
from crewtrace.server.forwarded_traces import ForwardedTraces
from crewtrace.server.live_check import Judged
from crewtrace.server.log import RecurringProblem
from crewtrace.server.sanitize import Cleaned, span_count
from crewtrace.store import spool
from crewtrace.store.export import verdict_event
from crewtrace.store.frames import pieces
from crewtrace.store.location import Location

_BATCH_BYTES = 1 << 20
_LONGEST_WAIT_S = 300.0  # whatever the endpoint asks for
_OWN_ORIGIN = json_text({"resource": {"service.name": "crewtrace"}, "scope": names.SCOPE_NAME})


class Forwarding(Chore):
    def __init__(self, endpoint: Endpoint, location: Location, activity: Activity) -> None:
        where = endpoint.name
        super().__init__(
            RecurringProblem(f"spans wait on disk for {where}", f"{where} answers again.")
        )
        self._refusals = RecurringProblem(
            f"spans for {where} are dropped", f"{where} takes spans again."
        )
        self._overflow = RecurringProblem(
            "new spans are stored but not forwarded", "Forwarding has room."
        )
        self._endpoint = endpoint
        self._activity = activity
        self._queue = replace(location, spool=location.spool / "forward")
        self._writer = spool.SpoolWriter(self._queue)
        self._traces = ForwardedTraces(self._queue.spool / "traces.v1")
        self._adding = threading.Lock()
        self._file: Path | None = None
        self._batches: deque[list[bytes]] = deque()  # what is left of that file
        activity.forward_queue = self._queue

    def introduction(self) -> list[str]:
        return [f"Forwarding to {self._endpoint.name}"]

    def add(self, request: Cleaned) -> None:
        """Never raises: the local store has the spans, whatever becomes of them here."""
        with self._adding:
            try:
                self._writer.append(request.payload)
                self._traces.add(request.trace_ids)
            except OSError as error:
                self._writer.close()
                is_full = isinstance(error, spool.SpoolFull)
                full = spool.SpoolFull(f"the queue has reached {spool.LIMIT_VARIABLE}")
                self._overflow.began(full if is_full else error)
                self._activity.not_forwarded("queue_full", request.spans)
            else:
                self._overflow.ended()

    def add_verdicts(self, runs: Collection[Judged]) -> None:
        spans = [span for span in map(_check_span, runs) if span.trace_id in self._traces]
        if spans:
            self.add(Cleaned(to_protobuf(spans), len(spans), 0, set()))

    def step(self) -> float:
        if self._file is None and not self._open_next():
            return POLL_S
        if self._batches:
            self._send_first()
        if self._file and not self._batches:
            self._file.unlink(missing_ok=True)
            self._file = None
            return POLL_S if len(spool.pending_files(self._queue)) < 2 else 0
        return 0

    def finish(self) -> None:
        while spool.pending_files(self._queue):
            self.step()

    def retry_after(self, error: Exception, backoff_s: float) -> float:
        asked_s = error.wait_s if isinstance(error, Unavailable) else 0
        return max(min(asked_s, _LONGEST_WAIT_S), backoff_s * random.uniform(0.5, 1))

    def _open_next(self) -> bool:
        oldest = spool.pending_files(self._queue)[:1]
        if not oldest or not spool.is_sealed(path := spool.seal(oldest[0])):
            return False
        size = _BATCH_BYTES
        for piece in pieces(path.read_bytes()):
            if piece.payload:  # a damaged frame was never acknowledged, or was counted as dropped
                if (size := size + piece.size) > _BATCH_BYTES:
                    self._batches.append([])
                    size = piece.size
                self._batches[-1].append(piece.payload)
        self._file = path
        return True

    def _send_first(self) -> None:
        batch = self._batches[0]
        payload = b"".join(batch)  # protobuf merges messages that follow one another
        smaller: list[bytes] = []
        try:
            if rejected := self._endpoint.send(payload):
                self._activity.not_forwarded("rejected", rejected)
            self._refusals.ended()
        except Refused as refusal:
            spans = span_count(TracesData.FromString(payload))
            if len(batch) > 1:  # one client's bad request must not take the others with it
                smaller = batch
            elif isinstance(refusal, TooLarge) and spans > 1:
                decoded, _ = otlp_proto.decode(payload)
                smaller = [to_protobuf(decoded[: spans // 2]), to_protobuf(decoded[spans // 2 :])]
            else:
                self._refusals.began(refusal)
                self._activity.not_forwarded("refused", spans)
        self._batches.popleft()
        self._batches.extendleft([each] for each in reversed(smaller))


def _check_span(run: Judged) -> Span:
    """The run's top span has already been sent, and OTLP cannot amend one, so it gets a child."""
    verdicts = sorted(run.verdicts, key=lambda each: each.rule)
    events = [
        verdict_event(run.end_ns, v.rule, v.severity, v.verdict, v.span_id, v.message)
        for v in verdicts
    ]
    broken = [v.rule for v in verdicts if v.verdict == "fail" and v.severity == "error"]
    return Span(
        trace_id=verdicts[0].trace_id,
        span_id=hashlib.sha256(repr(verdicts).encode()).hexdigest()[:16],  # the same if sent again
        parent_id=run.top_span_id,
        name="crewtrace check",
        span_kind=1,
        start_ns=run.end_ns,
        end_ns=run.end_ns,
        status_code=STATUS_ERROR if broken else 0,
        status_message="; ".join(broken) or None,
        attributes={},
        extras=json_text({"events": events}),
        origin=_OWN_ORIGIN,
    )

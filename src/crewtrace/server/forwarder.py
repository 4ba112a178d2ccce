"""Forwards received spans, through a queue on disk that outlasts an outage or a restart.

The queue is a second spool. A file is deleted once all of it is sent, so a restart may send part
of a file twice, and never skips any.
"""

from __future__ import annotations

import hashlib
import random
import threading
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from crewtrace import conventions as names
from crewtrace.ingest import otlp_proto
from crewtrace.ingest.otlp_encoder import to_protobuf
from crewtrace.model.span import STATUS_ERROR, Span, json_text
from crewtrace.server.activity import Activity
from crewtrace.server.background import POLL_S, BackgroundTask
from crewtrace.server.endpoint import Endpoint, Refused, TooLarge, Unavailable
from crewtrace.server.log import RecurringProblem
from crewtrace.server.run_check import Judged
from crewtrace.server.sanitize import Cleaned, span_count
from crewtrace.store import forward_queue, spool
from crewtrace.store.evaluation_events import verdict_event
from crewtrace.store.frames import pieces
from crewtrace.store.location import Location

_BATCH_BYTES = 1 << 20
_LONGEST_WAIT_S = 300.0  # whatever the endpoint asks for
_OWN_ORIGIN = json_text({"resource": {"service.name": "crewtrace"}, "scope": names.SCOPE_NAME})
MOST_TRACES = 100_000


class Forwarder(BackgroundTask):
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
        self._queue = forward_queue.queue_of(location)
        self._writer = spool.SpoolWriter(self._queue)
        self._traces = ForwardedTraces(self._queue.spool / forward_queue.TRACES_NAME)
        self._adding = threading.Lock()
        self._file: Path | None = None
        self._file_bytes: int | None = None
        self._batches: deque[list[bytes]] = deque()  # what is left of that file
        activity.forward_queue = self._queue

    def introduction(self) -> list[str]:
        return [f"Forwarding to {self._endpoint.name}"]

    def add(self, request: Cleaned) -> None:
        """Queue a request. It never raises, since the local store has the spans anyway."""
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
        if self._file and _size(self._file) != self._file_bytes:  # a prune has taken spans out
            self._file = None
            self._batches.clear()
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
        try:
            if not oldest or not spool.is_sealed(path := spool.seal(oldest[0])):
                return False
            data = path.read_bytes()
        except FileNotFoundError:  # a prune has it
            return False
        size = _BATCH_BYTES
        for piece in pieces(data):
            if piece.payload:  # a damaged frame was never acknowledged, or was counted as dropped
                if (size := size + piece.size) > _BATCH_BYTES:
                    self._batches.append([])
                    size = piece.size
                self._batches[-1].append(piece.payload)
        self._file, self._file_bytes = path, len(data)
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


def _size(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return None


class ForwardedTraces:
    """The traces forwarded lately, kept in a file: a verdict on any other has no run to join."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ids: dict[str, None] = {}  # oldest first
        with suppress(OSError):
            self._ids = dict.fromkeys(path.read_text("ascii", "ignore").split())

    def __contains__(self, trace_id: str) -> bool:
        return trace_id in self._ids

    def add(self, trace_ids: Iterable[bytes]) -> None:
        if not (new := [text for each in trace_ids if (text := each.hex()) not in self._ids]):
            return
        self._ids.update(dict.fromkeys(new))
        with suppress(OSError):  # they are still known until a restart
            if len(self._ids) <= 2 * MOST_TRACES:
                with self._path.open("a", encoding="ascii") as file:
                    file.write("\n" + "\n".join(new))
                return
            # From the file, which an erasure may have taken ids out of.
            listed = self._path.read_text("ascii", "ignore").split() if self._path.exists() else []
            self._ids = dict.fromkeys([*listed, *new][-MOST_TRACES:])
            draft = self._path.with_suffix(".new")
            draft.write_text("\n".join(self._ids), "ascii")
            draft.replace(self._path)


def _check_span(run: Judged) -> Span:
    """Put a run's verdicts in a child of its top span, which was sent and cannot be amended."""
    verdicts = sorted(run.verdicts, key=lambda each: each.rule)
    events = [verdict_event(each, run.end_ns) for each in verdicts]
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

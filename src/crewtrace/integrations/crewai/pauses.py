"""Links a Flow that is resumed to the run in which it paused."""

from __future__ import annotations

from contextlib import suppress

from crewtrace.store import pauses
from crewtrace.tracing import span_writer
from crewtrace.tracing.continuation import Continuation
from crewtrace.tracing.faults import warn_once
from crewtrace.tracing.spans import LiveSpan


def note(span: LiveSpan, flow_id: str) -> None:
    if span.run and span.writer:
        text = Continuation.of(span).model_dump_json()
        with suppress(OSError):  # the spool has said so, and the resumed run will be marked
            pauses.save(span.writer.location, flow_id, span.run.id, text.encode())


def find(flow_id: str) -> Continuation:
    if (writer := span_writer.current()) is None:
        return Continuation()
    found = Continuation.read(pauses.load(writer.location, flow_id))
    if found.first_run_id is None:
        warn_once(
            "unknown pause",
            f"a Flow was resumed whose pause is not in {writer.location}, so rules that need its "
            "earlier calls are undecided. Trace both parts into the same store.",
        )
    return found


def forget(span: LiveSpan, flow_id: str) -> None:
    if span.writer:
        with suppress(OSError):
            pauses.discard(span.writer.location, flow_id)

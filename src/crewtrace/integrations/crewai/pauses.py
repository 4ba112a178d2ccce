"""Links a Flow that is resumed to the run in which it paused."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.store import pauses
from crewtrace.store.background_read import BackgroundRead, wait_s
from crewtrace.store.database import backend
from crewtrace.store.location import Location
from crewtrace.tracing import span_writer
from crewtrace.tracing.continuation import Continuation
from crewtrace.tracing.faults import warn_once
from crewtrace.tracing.spans import LiveSpan


def note(span: LiveSpan, pending: Any) -> None:
    """Leave a note of the run. `pending` is CrewAI's PendingFeedbackContext, here and below."""
    if span.run and span.writer:
        location, text = span.writer.location, Continuation.of(span).model_dump_json()
        with suppress(OSError):  # the spool has said so, and the resumed run will be marked
            pauses.save(location, _key(location, pending), span.run.id, text.encode())


def find(pending: Any) -> Continuation:
    if (writer := span_writer.current()) is None:
        return Continuation()
    location = writer.location
    found = Continuation.read(pauses.load(location, _key(location, pending)))
    if found.first_run_id is None and location.server:  # another machine may have the note
        with suppress(CrewtraceError):
            found = BackgroundRead(location, partial(_stored, location, pending.flow_id)).result()
    if found.first_run_id is None:
        warn_once(
            "unknown pause",
            f"a Flow was resumed whose pause is not in {location}, so rules that need its "
            "earlier calls are undecided. Trace both parts into the same store.",
        )
    return found


def forget(span: LiveSpan, pending: Any) -> None:
    if span.writer:
        with suppress(OSError):
            pauses.discard(span.writer.location, _key(span.writer.location, pending))


def _key(location: Location, pending: Any) -> str:
    # A note outlives a pause that another machine resumed, and must not pass for the next one.
    return f"{pending.flow_id} {pending.requested_at}" if location.server else str(pending.flow_id)


def _stored(location: Location, flow_id: object) -> Continuation:
    with backend(location).reading_unfolded(wait_s(location)) as db:
        run = pauses.stored(db, str(flow_id))
    if run is None:
        return Continuation()
    return Continuation(case=run["case_id"], user=run["user_id"], session=run["session_id"], **run)

"""Makes the heartbeats of open runs, and keeps the one thread that times them."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable
from dataclasses import replace

from crewtrace import conventions as names
from crewtrace.model.heartbeat import Heartbeat
from crewtrace.store import processes
from crewtrace.tracing.faults import shielded
from crewtrace.tracing.record import Attributes, SpanRecord
from crewtrace.tracing.settings import Environment

TICK_S = 0.5
BEATS_TO_DEATH = 6  # more than an exporter's timeout, so that one lost request kills nothing
# Enough to list and to erase the run, should its start have been lost.
_IDENTITY = (
    *(names.KIND, names.SUBJECT, names.RUN_ROOT, names.RUN_ID, names.FIRST_RUN_ID),
    *(names.CASE, names.EXPERIMENT, names.USER, names.SESSION),
)

_lock = threading.RLock()
_is_ticking = False


def whole(record: SpanRecord, settings: Environment) -> SpanRecord:
    """Copy an open span, which may be ending in another thread. A top span gets a heartbeat."""
    return _copy(record, record.attributes.copy(), settings)


def brief(root: SpanRecord, settings: Environment) -> SpanRecord:
    """Copy a top span with a heartbeat and no content. The store adds it to the fuller copy."""
    known = root.attributes
    copy = _copy(root, {key: known[key] for key in _IDENTITY if key in known}, settings)
    copy.events = copy.links = ()
    return copy


def _copy(record: SpanRecord, attributes: Attributes, settings: Environment) -> SpanRecord:
    attributes.pop(names.INPUT_MESSAGES, None)  # the bulk of a run: written once, at the end
    if names.RUN_ROOT in attributes:
        now = record.clock.now_ns()
        dead_ns = now + int(BEATS_TO_DEATH * settings.heartbeat_s * 1e9)
        beat = Heartbeat(now, dead_ns, int(settings.stuck_after_s * 1e9))
        attributes[names.HEARTBEAT] = tuple(beat)
        if process := processes.own_id():
            attributes[names.PROCESS] = process
    return replace(record, attributes=attributes, end_ns=None, error=None, as_exported=None)


def keep_ticking(tick: Callable[[], None], is_needed: Callable[[], bool]) -> None:
    """Have `tick` called for as long as it is needed. While that goes on, this costs a lock."""
    global _is_ticking
    with _lock:
        if not _is_ticking:
            thread = threading.Thread(
                target=_repeat, args=(tick, is_needed), name="crewtrace-heartbeat", daemon=True
            )
            contextvars.Context().run(thread.start)  # or it would count as the run's worker
            _is_ticking = True


def _repeat(tick: Callable[[], None], is_needed: Callable[[], bool]) -> None:
    global _is_ticking
    pause = threading.Event()  # the program's tests may have patched `time.sleep`
    while not pause.wait(TICK_S):
        with _lock:
            if not is_needed():
                _is_ticking = False
                return
        with shielded("sending a heartbeat"):
            tick()


def _after_fork() -> None:
    global _lock, _is_ticking
    _lock, _is_ticking = threading.RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

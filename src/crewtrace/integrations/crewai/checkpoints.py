"""Writes the run into each of its checkpoints, for the run that restores one.

It is one more key at the top of the checkpoint's JSON, which CrewAI passes over.
"""

from __future__ import annotations

import json
from contextvars import ContextVar
from typing import Any

from crewtrace.integrations.call_scopes import CallScope
from crewtrace.integrations.crewai.kickoff import restored
from crewtrace.integrations.patches import Function, shaped_like
from crewtrace.tracing import spans
from crewtrace.tracing.continuation import Continuation
from crewtrace.tracing.faults import shielded

_KEY = "crewtrace"
_restoring: ContextVar[_Restore | None] = ContextVar("crewtrace.restoring", default=None)


def note_run(write: Function) -> Function:
    def wrapper(provider: object, /, *args: Any, **kwargs: Any) -> Any:
        with shielded("noting the run in a checkpoint"):
            span = spans.current()
            if span and span.run and span.writer and args and args[0].startswith('{"'):
                note = Continuation.of(span).model_dump_json()
                args = (f'{{"{_KEY}": {note}, {args[0][1:]}', *args[1:])
        return write(provider, *args, **kwargs)

    return shaped_like(write, wrapper)


class _Restore(CallScope):
    """The making of a crew, Flow or agent from a checkpoint."""

    def __init__(self) -> None:
        self.found = Continuation()
        self._token = _restoring.set(self)

    def close(self, result: Any, error: BaseException | None) -> None:
        _restoring.reset(self._token)
        if error is None:
            restored.put(result, self.found)


class _Read(CallScope):
    def __init__(self, restore: _Restore) -> None:
        self._restore = restore

    def close(self, result: Any, error: BaseException | None) -> None:
        if error is None and f'"{_KEY}"' in result:
            try:
                note = json.loads(result).get(_KEY)
            except (ValueError, AttributeError):
                return  # CrewAI will say what is wrong with it
            self._restore.found = Continuation.read(json.dumps(note))


def restore(*_: Any, **__: Any) -> CallScope:
    return _Restore()


def read(*_: Any, **__: Any) -> CallScope | None:
    restoring = _restoring.get()
    return _Read(restoring) if restoring else None

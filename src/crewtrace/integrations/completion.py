"""Follows a function to its real end, which for a coroutine comes after the call returns."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextvars import Token
from functools import partial
from types import CoroutineType
from typing import Any

from crewtrace.tracing import context, spans
from crewtrace.tracing.faults import swallow

Undo = list[Callable[[], object]]  # none may raise. They are called last to first
Enter = Callable[[Undo], None]
Settle = Callable[[Any, BaseException | None], None]


def reset_later(undo: Undo, token: Token[Any]) -> None:
    undo.append(partial(context.reset, token))


def lose_track(error: Exception) -> None:
    """Swallow a fault of ours, and mark the run as perhaps missing tool calls."""
    swallow(error, "recording a tool call")
    if (span := spans.current()) and span.run:
        span.run.missed_kinds.add("tool")


class _Watching:
    """A context manager like `shielded`, whose faults go to `lose_track`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> bool:
        if not isinstance(error, Exception):
            return False
        lose_track(error)
        return True


watching = _Watching()


def follow(work: Callable[[], Any], enter: Enter, settle: Settle) -> Any:
    """Run `work` in the surroundings that `enter` sets up, then tell `settle` how it ended."""
    undo: Undo = []
    try:
        _enter(enter, undo)
        result = work()
    except BaseException as error:
        _leave(undo, settle, None, error)
        raise
    if type(result) is CoroutineType:
        _leave(undo, lambda *_: None, None, None)
        return _follow_coroutine(result, enter, settle)
    _leave(undo, settle, result, None)
    return result


async def _follow_coroutine(work: Coroutine[Any, Any, Any], enter: Enter, settle: Settle) -> Any:
    undo: Undo = []
    try:
        _enter(enter, undo)
        result = await work
    except BaseException as error:
        _leave(undo, settle, None, error)
        raise
    _leave(undo, settle, result, None)
    return result


def _enter(enter: Enter, undo: Undo) -> None:
    try:
        enter(undo)
    except Exception as fault:
        lose_track(fault)


def _leave(undo: Undo, settle: Settle, result: Any, error: BaseException | None) -> None:
    while undo:
        undo.pop()()
    try:
        settle(result, error)
    except Exception as fault:
        lose_track(fault)

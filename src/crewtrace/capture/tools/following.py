"""Follows a function to its real end, which for a coroutine comes after the call returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from contextvars import Token
from typing import Any

from crewtrace.capture.patches import Function
from crewtrace.recording import spans
from crewtrace.recording.faults import shielded

Enter = Callable[[ExitStack], None]
Settle = Callable[[Any, BaseException | None], None]


def reset_later(stack: ExitStack, token: Token[Any]) -> None:
    def reset() -> None:
        with suppress(ValueError):  # an abandoned coroutine is closed in some other context
            token.var.reset(token)

    stack.callback(reset)


class watching(shielded):
    """Like `shielded`. After a fault, the run's tool calls can no longer be vouched for."""

    def __init__(self) -> None:
        super().__init__("recording a tool call")

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> bool:
        swallowed = super().__exit__(kind, error, traceback)
        if swallowed and (span := spans.current()) and span.run:
            span.run.blind.add("tool")
        return swallowed


def follow(work: Callable[[], Any], enter: Enter, settle: Settle) -> Any:
    """Run `work` in the surroundings that `enter` sets up, then tell `settle` how it ended."""
    try:
        with ExitStack() as stack:
            with watching():
                enter(stack)
            result = work()
    except BaseException as error:
        with watching():
            settle(None, error)
        raise
    if inspect.iscoroutine(result):
        return _follow_coroutine(result, enter, settle)
    with watching():
        settle(result, None)
    return result


async def _follow_coroutine(work: Coroutine[Any, Any, Any], enter: Enter, settle: Settle) -> Any:
    try:
        with ExitStack() as stack:
            with watching():
                enter(stack)
            result = await work
    except BaseException as error:
        with watching():
            settle(None, error)
        raise
    with watching():
        settle(result, None)
    return result


def shaped_like(original: Function, wrapper: Function) -> Function:
    """CrewAI asks whether a function is `async def`, so a wrapper must give the same answer."""
    if not inspect.iscoroutinefunction(original):
        return wrapper

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(*args, **kwargs)

    return awaiting

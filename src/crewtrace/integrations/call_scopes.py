"""Runs a call of CrewAI's inside a scope, such as a span, without disturbing it."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from contextvars import Token
from typing import Any

from opentelemetry.context import Context

from crewtrace.conventions import Kind
from crewtrace.errors import BudgetExceeded
from crewtrace.integrations import patches
from crewtrace.integrations.patches import Function, Wrap
from crewtrace.tracing import context, spans
from crewtrace.tracing.faults import swallow
from crewtrace.tracing.spans import LiveSpan

_STRUCTURE: tuple[Kind, ...] = ("crew", "flow", "method", "task", "agent", "step")
_WRONG_ARGUMENTS = (TypeError, AttributeError, LookupError, ValueError)


class CallScope:
    """The surroundings of one call. `context` is the OpenTelemetry context to make it in."""

    context: Context | None = None
    guarded: LiveSpan | None = None  # if the guard stops this span's run, the call raises

    def close(self, result: Any, error: BaseException | None) -> None:
        """Close the scope, once, when the call has returned or raised."""


Opener = Callable[..., CallScope | None]  # takes the call's arguments; None leaves the call alone


class _Unopened(CallScope):
    """The stand-in for a scope that could not be opened.

    Arguments that trip us up trip CrewAI up too. Only if they do not is the fault ours.
    """

    def __init__(self, fault: Exception) -> None:
        self._fault = fault
        self._outer = spans.current()
        self.context = spans.marking_missed(_STRUCTURE)

    def close(self, result: Any, error: BaseException | None) -> None:
        if not isinstance(error, _WRONG_ARGUMENTS):
            if self._outer and self._outer.run:
                self._outer.run.missed_kinds.update(_STRUCTURE)
            swallow(self._fault, "starting a span")


def scoped(opener: Opener) -> Wrap:
    def make_wrapper(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if (opened := _open(opener, args, kwargs)) is None:
                return original(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                _close(*opened, None, error)
                raise
            _close(*opened, result, None)
            return result

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            if (opened := _open(opener, args, kwargs)) is None:
                return await original(*args, **kwargs)
            try:
                result = await original(*args, **kwargs)
            except BaseException as error:
                _close(*opened, None, error)
                raise
            _close(*opened, result, None)
            return result

        return call_async if inspect.iscoroutinefunction(original) else call

    return make_wrapper


def _open(
    opener: Opener, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[CallScope, Token[Any] | None] | None:
    try:
        patches.settle()
        if (scope := opener(*args, **kwargs)) is None:
            return None
    except BudgetExceeded:
        raise
    except Exception as error:
        scope = _Unopened(error)
    if (span := scope.guarded) and span.run and (stop := span.run.stop_before(span.kind, span)):
        _close(scope, None, None, stop)
        raise stop from None
    return scope, None if scope.context is None else context.attach(scope.context)


def _close(
    scope: CallScope, token: Token[Any] | None, result: Any, error: BaseException | None
) -> None:
    # The collector closes an abandoned coroutine in some other context, with nothing to undo.
    if token is not None and not isinstance(error, GeneratorExit):
        context.reset(token)
    stop = scope.guarded and _swallowed_stop(scope.guarded, error)
    try:
        scope.close(result, stop or error)
    except Exception as fault:
        swallow(fault, "ending a span")
    if stop:
        raise stop from None


def _swallowed_stop(span: LiveSpan, error: BaseException | None) -> BudgetExceeded | None:
    """Return the guard's stop if CrewAI has turned it into a result or another error."""
    is_ordinary = isinstance(error, Exception | None) and not isinstance(error, BudgetExceeded)
    return copy.copy(span.run.stop) if span.run and is_ordinary else None

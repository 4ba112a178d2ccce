"""Finds the places in CrewAI to wrap, and runs a call inside a scope without disturbing it."""

from __future__ import annotations

import copy
import inspect
import pkgutil
from collections.abc import Callable
from contextvars import Token
from importlib.util import find_spec
from typing import Any

from opentelemetry import context

from crewtrace.capture.patches import Function, Patches
from crewtrace.conventions import Kind
from crewtrace.errors import BudgetExceeded
from crewtrace.recording import ambient
from crewtrace.recording.faults import swallow, warn_once
from crewtrace.recording.spans import LiveSpan


class Scope:
    """What surrounds one call. `context` is the OpenTelemetry context to make the call in."""

    context: context.Context | None = None
    guarded: LiveSpan | None = None  # if the guard stops this span's run, the call raises

    def close(self, result: Any, error: BaseException | None) -> None:
        """Called once, when the call has returned or raised."""


Opener = Callable[..., Scope | None]  # takes the call's arguments; None leaves the call alone

# The module of CrewAI's Flow-based executor. Once moved, its old name warns when imported.
FLOW_EXECUTOR = "crewai.agents.agent_executor"
if find_spec(FLOW_EXECUTOR) is None:
    FLOW_EXECUTOR = "crewai.experimental.agent_executor"

missing: set[Kind] = set()  # kinds of span that this CrewAI offers no seam for


class Seams:
    """Targets are written `module:function` or `module:Class.method`."""

    def __init__(self, patches: Patches) -> None:
        self.patches = patches
        missing.clear()

    def wrap(self, target: str, make_wrapper: Callable[[Function], Function]) -> bool:
        module, _, path = target.partition(":")
        owner_path, _, name = path.rpartition(".")
        try:
            owner = pkgutil.resolve_name(f"{module}:{owner_path}")
        except (ImportError, AttributeError):
            return False
        return self.patches.wrap(owner, name, make_wrapper)

    def surround(self, opener: Opener, *targets: str, needed_for: Kind | None = None) -> None:
        """Open a scope around each target that exists. `needed_for` says that one of them must."""
        self.wrap_each(scoped(opener), *targets, needed_for=needed_for)

    def wrap_each(
        self,
        make_wrapper: Callable[[Function], Function],
        *targets: str,
        needed_for: Kind | None = None,
    ) -> None:
        found = [self.wrap(target, make_wrapper) for target in targets]
        if needed_for and not any(found):
            missing.add(needed_for)
            warn_once(
                f"seam {needed_for}",
                f"this version of CrewAI has no {targets[0]}, so {needed_for} spans may be "
                "missing. Upgrade crewtrace, or install a version of CrewAI that it supports.",
            )


def scoped(opener: Opener) -> Callable[[Function], Function]:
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
) -> tuple[Scope, Token[Any] | None] | None:
    try:
        if (scope := opener(*args, **kwargs)) is None:
            return None
    except Exception as error:
        swallow(error, "starting a span")
        return None
    if (span := scope.guarded) and span.run and (stop := span.run.stop_before(span.kind, span)):
        _close(scope, None, None, stop)
        raise stop from None
    return scope, None if scope.context is None else ambient.attach(scope.context)


def _close(
    scope: Scope, token: Token[Any] | None, result: Any, error: BaseException | None
) -> None:
    # The collector closes an abandoned coroutine in some other context, with nothing to undo.
    if token is not None and not isinstance(error, GeneratorExit):
        ambient.reset(token)
    stop = scope.guarded and _swallowed_stop(scope.guarded, error)
    try:
        scope.close(result, stop or error)
    except Exception as fault:
        swallow(fault, "ending a span")
    if stop:
        raise stop from None


def _swallowed_stop(span: LiveSpan, error: BaseException | None) -> BudgetExceeded | None:
    """CrewAI turns errors into results, and into other errors. Ctrl-C and the like pass as is."""
    is_ordinary = isinstance(error, Exception | None) and not isinstance(error, BudgetExceeded)
    return copy.copy(span.run.stop) if span.run and is_ordinary else None

"""Finds the places in CrewAI to wrap, and runs a call inside a scope without disturbing it."""

from __future__ import annotations

import copy
import inspect
import pkgutil
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from opentelemetry import context

from crewtrace.capture.patches import Function, Patches
from crewtrace.conventions import Kind
from crewtrace.errors import BudgetExceeded
from crewtrace.recording import spans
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
            if (scope := _opened(opener, args, kwargs)) is None:
                return original(*args, **kwargs)
            with _Call(scope) as made:
                made.result = original(*args, **kwargs)
            return made.result

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            if (scope := _opened(opener, args, kwargs)) is None:
                return await original(*args, **kwargs)
            with _Call(scope) as made:
                made.result = await original(*args, **kwargs)
            return made.result

        return call_async if inspect.iscoroutinefunction(original) else call

    return make_wrapper


def _opened(opener: Opener, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Scope | None:
    try:
        return opener(*args, **kwargs)
    except Exception as error:
        swallow(error, "starting a span")
        return None


class _Call:
    def __init__(self, scope: Scope) -> None:
        self.result: Any = None
        self._scope = scope
        self._token: Any = None

    def __enter__(self) -> _Call:
        span = self._scope.guarded
        if span and span.run and (stop := span.run.stop_before(span.kind, span)):
            self.__exit__(type(stop), stop, None)
            raise stop from None
        if self._scope.context is not None:
            self._token = context.attach(self._scope.context)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The collector closes an abandoned coroutine in some other context, with nothing to undo.
        if self._token is not None and not isinstance(error, GeneratorExit):
            spans.reset(self._token)
        stop = self._scope.guarded and _swallowed_stop(self._scope.guarded, error)
        try:
            self._scope.close(self.result, stop or error)
        except Exception as fault:
            swallow(fault, "ending a span")
        if stop:
            raise stop from None


def _swallowed_stop(span: LiveSpan, error: BaseException | None) -> BudgetExceeded | None:
    """CrewAI turns errors into results, and into other errors. Ctrl-C and the like pass as is."""
    is_ordinary = isinstance(error, Exception | None) and not isinstance(error, BudgetExceeded)
    return copy.copy(span.run.stop) if span.run and is_ordinary else None

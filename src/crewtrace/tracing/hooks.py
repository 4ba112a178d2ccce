"""Defines the hook by which the guard follows a run. It sees values before redaction or cuts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

from crewtrace.conventions import Kind
from crewtrace.errors import ToolBlocked

Span_contra = TypeVar("Span_contra", contravariant=True)

# The kinds of span that a guard's decisions rest on.
GUARDED_KINDS: tuple[Kind, ...] = (
    *("crew", "flow", "method", "task", "agent"),
    *("step", "llm", "embedding", "tool"),
)


class RunHook(Protocol[Span_contra]):
    """Follows one run. No method raises."""

    def began(self, span: Span_contra, attributes: Mapping[str, Any]) -> None: ...

    def noted(self, span: Span_contra, attributes: Mapping[str, Any]) -> None: ...

    def ended(self, span: Span_contra, failed: bool) -> None: ...

    def before(self, kind: Kind, span: Span_contra) -> None:
        """Set the run's `stop` if need be. A model call has no span yet, and gives its parent."""

    def objection(self, span: Span_contra) -> ToolBlocked | None:
        """Return the error that blocks a tool call, if any.

        It is asked again if the arguments then turn out otherwise.
        """

    def reads_arguments(self, span: Span_contra) -> bool:
        """Tell whether any decision depends on this call's arguments."""


# Each is given the top span of a run that is starting.
makers: list[Callable[[Any], RunHook[Any]]] = []

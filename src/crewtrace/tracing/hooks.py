"""Where the guard joins a run. It sees each value as it is, before any redaction or cut."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from crewtrace.conventions import Kind
from crewtrace.errors import ToolBlocked

if TYPE_CHECKING:
    from crewtrace.tracing.spans import LiveSpan

# The kinds of span that a guard's decisions rest on.
GUARDED_KINDS: tuple[Kind, ...] = (
    *("crew", "flow", "method", "task", "agent"),
    *("step", "llm", "embedding", "tool"),
)


class Watcher(Protocol):
    """Follows one run. No method raises."""

    def began(self, span: LiveSpan, attributes: Mapping[str, Any]) -> None: ...

    def noted(self, span: LiveSpan, attributes: Mapping[str, Any]) -> None: ...

    def ended(self, span: LiveSpan, failed: bool) -> None: ...

    def before(self, kind: Kind, span: LiveSpan) -> None:
        """May set the run's `stop`. A model call has no span yet, and gives the one above it."""

    def objection(self, span: LiveSpan) -> ToolBlocked | None:
        """Asked before each tool call, and again if its arguments then turn out otherwise."""

    def reads_arguments(self, span: LiveSpan) -> bool:
        """Whether any decision depends on this call's arguments."""


# Each is given the top span of a run that is starting.
makers: list[Callable[[LiveSpan], Watcher]] = []

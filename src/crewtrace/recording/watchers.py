"""Where the guard joins a run. It sees each value as it is, before any redaction or cut."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from crewtrace.conventions import Kind
from crewtrace.errors import ToolBlocked

if TYPE_CHECKING:
    from crewtrace.recording.spans import LiveSpan


class Watcher(Protocol):
    """Follows one run. No method raises."""

    def began(self, span: LiveSpan, attributes: Mapping[str, Any]) -> None: ...

    def noted(self, span: LiveSpan, attributes: Mapping[str, Any]) -> None: ...

    def ended(self, span: LiveSpan, failed: bool) -> None: ...

    def before(self, kind: Kind, span: LiveSpan) -> None:
        """May set the run's `stop`. A model call has no span yet, and gives the one above it."""

    def objection(self, span: LiveSpan) -> ToolBlocked | None:
        """Asked once for each tool call, when its arguments are final."""


# Each is given the top span of a run that is starting.
makers: list[Callable[[LiveSpan], Watcher]] = []

"""Records and replays what memory recalls and saves.

What is recalled depends on earlier runs and on the clock, so a replay neither reads nor writes the
real memory.
"""

from __future__ import annotations

from typing import Any

from crewtrace.integrations.patches import Function
from crewtrace.testing.cassettes import matching
from crewtrace.testing.cassettes.file import RecordedOutcome

# The names of CrewAI's methods, and of their first arguments.
_ACTIONS = {
    "recall": ("recall", "query"),
    "remember": ("save", "content"),
    "_background_encode_batch": ("save many", "contents"),
}
_VOLATILE = {"id", "created_at", "last_accessed"}


class Memories:
    """The memories that a block has used. CrewAI 1.10 does not wait for their saves."""

    def __init__(self) -> None:
        self._used: dict[int, Any] = {}

    def asked(
        self, method: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[str, Any]:
        """Return the action, and what it is about."""
        self._used[id(args[0])] = args[0]
        action, parameter = _ACTIONS[method.__name__]
        return action, matching.safe(args[1] if len(args) > 1 else kwargs.get(parameter))

    def wait_for_saves(self) -> None:
        for memory in self._used.values():
            memory.drain_writes()


def outcome_of(action: str, result: Any) -> RecordedOutcome:
    left_out: Any = {"record": _VOLATILE} if action == "recall" else _VOLATILE
    items = result if isinstance(result, list) else filter(None, [result])
    return RecordedOutcome(
        returns=matching.safe([item.model_dump(exclude=left_out) for item in items])
    )


def result_of(action: str, items: list[Any]) -> Any:
    from crewai.memory.types import MemoryMatch, MemoryRecord

    found = [(MemoryMatch if action == "recall" else MemoryRecord)(**item) for item in items]
    return next(iter(found), None) if action == "save" else found

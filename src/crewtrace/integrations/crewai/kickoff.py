"""Opens the span of one kickoff, which carries the inputs and the definition."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from crewtrace import conventions as names
from crewtrace.conventions import Kind
from crewtrace.integrations.crewai.call_spans import CallSpan, current_call_span
from crewtrace.integrations.crewai.definition import Json
from crewtrace.tracing import labels
from crewtrace.tracing.continuation import Continuation
from crewtrace.tracing.faults import shielded

T = TypeVar("T")


class SideTable(Generic[T]):
    """A value for each living object. CrewAI's objects cannot be hashed, and are not ours."""

    def __init__(self) -> None:
        self._values: dict[int, T] = {}

    def get(self, owner: object) -> T | None:
        return self._values.get(id(owner))

    def pop(self, owner: object) -> T | None:
        return self._values.pop(id(owner), None)

    def put(self, owner: object, value: T) -> None:
        if id(owner) not in self._values:
            weakref.finalize(owner, self._values.pop, id(owner), None)
        self._values[id(owner)] = value


# A kickoff rewrites its crew: it appends plans to descriptions and gives tasks to the manager.
# A crew that is still as the last kickoff left it keeps the definition that it had before.
_rewritten: SideTable[tuple[Json, Json]] = SideTable()
# What has been restored from a checkpoint, and not kicked off since.
restored: SideTable[Continuation] = SideTable()


class Kickoff(CallSpan):
    def __init__(
        self,
        kind: Kind,
        name: str,
        owner: object,
        inputs: Any,
        describe: Callable[[Any], Json],
        continues: Continuation | None = None,
    ) -> None:
        if continues := continues or restored.pop(owner):
            inputs = continues.beneath(inputs)
        self._describe = describe
        self.definition: Json = {}
        with shielded("reading a definition"):
            found = describe(owner)
            left, declared = _rewritten.get(owner) or (None, found)
            self.definition = declared if found == left else found
        attributes = {names.INPUTS: {} if inputs is None else inputs}
        if self.definition:
            attributes[names.DEFINITION] = {"kind": kind, "name": name, **self.definition}
        with labels.taken_up(continues.labels() if continues else labels.current()):
            super().__init__(kind, name, attributes, owner=owner)
        if continues:
            continues.mark(self.span)

    def close(self, result: Any, error: BaseException | None) -> None:
        super().close(result, error)
        if self.definition and (left := self._describe(self.owner)) != self.definition:
            _rewritten.put(self.owner, (left, self.definition))


def hands_over(owner: object, checkpoint: object = None) -> bool:
    """Tell whether another call is the same kickoff, and is the one to trace.

    Sync and async entry points call each other, a streaming kickoff kicks off again once its
    stream is read, and a checkpoint is restored into a new object that is then kicked off.
    """
    work = current_call_span()
    return bool(
        (isinstance(work, Kickoff) and work.owner is owner)
        or getattr(owner, "stream", False) is True
        or getattr(checkpoint, "restore_from", None)
    )

"""Defines what a run hands on to the one that resumes it, or that restores its checkpoint."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from crewtrace import conventions as names
from crewtrace.tracing import labels
from crewtrace.tracing.labels import Labels
from crewtrace.tracing.spans import LiveSpan

_NOTE = "continues"


class Continuation(BaseModel):
    """The first run's id and inputs, and the labels so far. All are as recorded, so redacted."""

    version: Literal[1] = 1
    first_run_id: str | None = Field(default=None, pattern="^[0-9a-f]{32}$")  # None if unknown
    case: str | None = None
    user: str | None = None
    session: str | None = None
    metadata: str | None = None  # JSON
    inputs: str | None = None  # JSON
    inputs_cut: bool = False

    @classmethod
    def of(cls, span: LiveSpan) -> Continuation:
        """Describe the run that a span is in."""
        while span.parent and not span.is_root:
            span = span.parent
        held: Mapping[str, Any] = span.record.attributes | (span.run.labels if span.run else {})
        earlier: Continuation | None = span.notes.get(_NOTE)
        has_inputs = earlier is not None and earlier.inputs is not None
        return cls(
            first_run_id=held.get(names.FIRST_RUN_ID) or held.get(names.RUN_ID),
            case=held.get(names.CASE),
            user=held.get(names.USER),
            session=held.get(names.SESSION),
            metadata=held.get(names.METADATA),
            inputs=earlier.inputs if earlier and has_inputs else held.get(names.INPUTS),
            inputs_cut=names.INPUTS in span.record.cut,
        )

    @classmethod
    def read(cls, note: str | bytes | None) -> Continuation:
        """Read a note. One that is absent, damaged or of a later version says nothing."""
        with suppress(ValidationError):
            return cls.model_validate_json(note or "{}")
        return cls()

    def labels(self) -> Labels:
        """Give the present labels, with these for any that are not set."""
        given = labels.current()
        return replace(
            given,
            case=labels.case() or self.case or "",
            user=given.user or self.user or "",
            session=given.session or self.session or "",
            metadata={**_object(self.metadata), **given.metadata},
            is_continuation=True,
            first_run_id=self.first_run_id,
        )

    def beneath(self, inputs: object) -> object:
        """Give the first run's inputs, with the new ones laid over them."""
        if not isinstance(inputs, Mapping | None):
            return inputs
        return {**_object(self.inputs), **(inputs or {})}

    def mark(self, span: LiveSpan) -> None:
        """Finish marking the kickoff that has started under `labels`."""
        if span.is_root:
            span.notes[_NOTE] = self
            if self.inputs_cut and names.INPUTS not in span.record.cut:
                span.record.cut = tuple(sorted((*span.record.cut, names.INPUTS)))
        elif span.run and self.first_run_id != Continuation.of(span).first_run_id:
            # It is part of another run, which lacks the calls from before the pause.
            span.run.missed_kinds.update(("tool", "llm", "embedding"))


def _object(text: str | None) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text or "{}"), dict):
            return value
    return {}

"""Keeps a copy of the spans inside one span, kept whether or not they are being stored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from crewtrace.conventions import Kind
from crewtrace.tracing.serialize import Serialized


@dataclass
class Transcript:
    """A span and those inside it, with nothing redacted."""

    kind: Kind
    subject: str
    attributes: dict[str, Any] = field(default_factory=dict)
    error: BaseException | str | None = None
    inside: list[Transcript] = field(default_factory=list)

    def begin(self, kind: Kind, subject: str, attributes: Mapping[str, Any]) -> Transcript:
        inner = Transcript(kind, subject)
        inner.set(attributes)
        self.inside.append(inner)
        return inner

    def set(self, attributes: Mapping[str, Any]) -> None:
        self.attributes |= {k: Serialized(v).data for k, v in attributes.items() if v is not None}

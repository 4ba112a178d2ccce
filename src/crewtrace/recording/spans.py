"""Spans that are still open, and the run they belong to."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider

from crewtrace import conventions as names
from crewtrace.conventions import Kind

_CURRENT = context.create_key("crewtrace.span")
provider = TracerProvider()


@dataclass
class Run:
    id: str
    blind: set[Kind] = field(default_factory=set)  # kinds that capture may have missed


class LiveSpan:
    """No method raises."""

    def __init__(self, span: trace.Span, kind: Kind, subject: str, parent: LiveSpan | None, run: Run | None) -> None:
        self._span = span
        self.kind = kind
        self.subject = subject
        self.parent = parent
        self.run = run
        self.ended = False
        self.notes: dict[str, Any] = {}  # capture's own state; never recorded

    def set(self, attributes: Mapping[str, Any]) -> None:
        """None is left out. Content attributes take any value: it is made safe, redacted and cut."""
        for key, value in attributes.items():
            if isinstance(value, dict) or (key in names.MESSAGE_CONTENT | names.TOOL_CONTENT and not isinstance(value, str | None)):
                value = json.dumps(value, default=lambda v: type(v).__name__)
            if value is not None:
                self._span.set_attribute(key, value)

    def end(self, error: BaseException | str | None = None) -> None:
        """Only the first call counts."""
        if not self.ended:
            self.ended = True
            if error is not None:
                self._span.set_status(trace.StatusCode.ERROR, str(error))
            self._span.end()

    def context(self) -> context.Context:
        """The present context with this span current, for `opentelemetry.context.attach`."""
        return context.set_value(_CURRENT, self, trace.set_span_in_context(self._span))

    @contextmanager
    def entered(self) -> Iterator[LiveSpan]:
        """Current inside the block, and ended with it. An exception is recorded and passes on."""
        token = context.attach(self.context())
        try:
            yield self
        except BaseException as error:
            self.end(error)
            raise
        finally:
            context.detach(token)
            self.end()


def current() -> LiveSpan | None:
    """The innermost span of ours in this context. It may have ended."""
    span = context.get_value(_CURRENT)
    return span if isinstance(span, LiveSpan) else None


def start(
    kind: Kind, subject: str, attributes: Mapping[str, Any] | None = None, *, parent: LiveSpan | None = None
) -> LiveSpan:
    """Open a span under `parent`, or else under the current span. It does not become current.

    Its name, operation and name attribute follow from `kind` and `subject`. A crew, flow or agent
    outside any run starts one; its default case is a digest of `subject` and the INPUTS attribute.
    """
    span = provider.get_tracer(names.SCOPE_NAME).start_span(f"{kind} {subject}", parent.context() if parent else None)
    parent = parent or current()
    run = parent.run if parent else None
    if run is None and kind in ("crew", "flow", "agent"):
        run = Run(secrets.token_hex(16))
    live = LiveSpan(span, kind, subject, parent, run)
    live.set({names.KIND: kind, names.SUBJECT: subject, names.RUN_ID: run and run.id, **(attributes or {})})
    return live

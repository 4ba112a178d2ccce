"""Links one trace's spans to their parents."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from crewtrace import conventions as names
from crewtrace.ingest.dialects import fields_of
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.model.span import STATUS_ERROR, Span


@dataclass(slots=True, eq=False)
class Node:
    span: Span
    fields: SpanFields
    parent: Node | None = None
    run_id: str | None = None
    covered: bool = False  # a model call whose usage is in the total of a span above it

    @property
    def failed(self) -> bool:
        span = self.span
        return (
            span.status_code == STATUS_ERROR
            or (span.status_code == 0 and names.ERROR_TYPE in span.attributes)
            or self.fields.outcome == "error"
        )


def parents_first(spans: Iterable[Span]) -> list[Node]:
    """Order spans by start, but never one before its parent, whatever the clocks say."""
    by_start = sorted(spans, key=attrgetter("start_ns", "span_id"))
    nodes: dict[str | None, Node] = {span.span_id: Node(span, fields_of(span)) for span in by_start}
    placed: dict[str | None, Node] = {}
    for first in nodes.values():
        waiting: dict[str, Node] = {}
        node: Node | None = first
        while node and node.span.span_id not in placed and node.span.span_id not in waiting:
            waiting[node.span.span_id] = node
            node = nodes.get(node.span.parent_id)
        for span_id, node in reversed(waiting.items()):
            node.parent = placed.get(node.span.parent_id)  # so a cycle is cut at one link
            placed[span_id] = node
    return list(placed.values())

"""Finds spans that describe one call, but that the tree does not show one inside the other.

Either two instrumentations do not know of each other, or a span between them has not arrived.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator

from pydantic_core import from_json

from crewtrace.ingest.tree import Node
from crewtrace.model.span import LATEST_NS

_MOST_COMPARED = 32  # calls with one id or one usage, as a mock server gives them all
CLOCK_SLACK_NS = 1_000_000


def same_response(calls: list[Node]) -> Iterator[tuple[Node, Node]]:
    """Pair the spans that two instrumentations made of one reply, the one to keep first."""
    if len({call.span.origin for call in calls}) < 2:
        return
    alike: dict[object, list[Node]] = defaultdict(list)
    described_by = {call: {call.span.origin} for call in calls}
    for call in sorted(calls, key=lambda node: not node.fields.own):
        fields = call.fields
        keys = [key for key in (fields.response_id, fields.usage and fields.usage[:2]) if key]
        for other in (node for key in keys for node in alike[key][-_MOST_COMPARED:]):
            is_new = not fields.own and call.span.origin not in described_by[other]
            if is_new and _is_one_reply(other, call):
                described_by[other].add(call.span.origin)
                yield other, call
                break
        else:
            for key in keys:
                alike[key].append(call)


def _is_one_reply(one: Node, other: Node) -> bool:
    """Tell whether two calls with the same id or usage are one reply."""
    first, second = sorted((one, other), key=lambda node: node.span.start_ns)
    if one.fields.response_id and other.fields.response_id:
        is_same = one.fields.response_id == other.fields.response_id
        return is_same and second.span.start_ns <= end_of(first)
    # Without ids, one has to wrap the other in one process, and not be waiting for its tool's call.
    is_within = (
        second.span.start_ns < end_of(first) and end_of(second) <= end_of(first) + CLOCK_SLACK_NS
    )
    return is_within and _resource(one) == _resource(other) and not _is_under(second, first)


def _resource(node: Node) -> object:
    return from_json(node.span.origin).get("resource")


def _is_under(node: Node, outer: Node) -> bool:
    above = node.parent
    for _ in range(_MOST_COMPARED):
        if above is None or above is outer:
            break
        above = above.parent
    return above is not None


class Fragments:
    """The parts of a trace that hang from spans which are missing."""

    def __init__(self, nodes: list[Node]) -> None:
        self._top: dict[Node, Node] = {}
        for node in nodes:
            self._top[node] = self._top[node.parent] if node.parent else node
        loose = (node for node in nodes if node.fields.usage and self._top[node].span.parent_id)
        self._loose = sorted(loose, key=lambda node: node.span.start_ns)
        self._starts = [node.span.start_ns for node in self._loose]

    def maybe_inside(self, outer: Node) -> Iterator[Node]:
        """Yield spans with usage, in other fragments, that began and ended within this one."""
        top = self._top[outer].span
        first = bisect_left(self._starts, outer.span.start_ns - CLOCK_SLACK_NS)
        last = bisect_right(self._starts, end_of(outer))
        if outer.fields.kind == "llm":
            last = min(last, first + _MOST_COMPARED)
        for node in map(self._loose.__getitem__, range(first, last)):
            # Fragments of one missing parent are side by side.
            is_apart = self._top[node].span.parent_id != top.parent_id
            if is_apart and node.fields.usage and end_of(node) <= end_of(outer) + CLOCK_SLACK_NS:
                yield node


def end_of(node: Node) -> int:
    return node.span.end_ns or LATEST_NS

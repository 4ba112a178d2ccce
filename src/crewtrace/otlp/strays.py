"""Spans that describe one call, but that the tree does not show one inside the other.

Either two instrumentations do not know of each other, or a span between them has not arrived.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator

from crewtrace.otlp.span import LATEST_NS
from crewtrace.otlp.tree import Node

_MOST_COMPARED = 32  # calls with one id or one usage, as a mock server gives them all
_CLOCK_SLACK_NS = 1_000_000


def same_response(calls: list[Node]) -> Iterator[tuple[Node, Node]]:
    """Pairs from two instrumentations with one reply's id at one time; the one to keep first."""
    by_id: dict[str, list[Node]] = defaultdict(list)
    for call in sorted(calls, key=lambda node: not node.facts.own):
        if call.facts.response_id is None:
            continue
        earlier = by_id[call.facts.response_id]
        for other in earlier[-_MOST_COMPARED:]:
            at_once = other.span.start_ns <= _end(call) and call.span.start_ns <= _end(other)
            if at_once and other.span.origin != call.span.origin and not call.facts.own:
                yield other, call
                break
        else:
            earlier.append(call)


class Fragments:
    """The parts of a trace that hang from spans which are missing."""

    def __init__(self, nodes: list[Node]) -> None:
        self._top: dict[Node, Node] = {}
        for node in nodes:
            self._top[node] = self._top[node.parent] if node.parent else node
        loose = (node for node in nodes if node.facts.usage and self._top[node].span.parent_id)
        self._loose = sorted(loose, key=lambda node: node.span.start_ns)
        self._starts = [node.span.start_ns for node in self._loose]

    def maybe_inside(self, outer: Node) -> Iterator[Node]:
        """Spans with usage, in other fragments, that began and ended within this one."""
        top = self._top[outer].span
        first = bisect_left(self._starts, outer.span.start_ns - _CLOCK_SLACK_NS)
        last = bisect_right(self._starts, _end(outer))
        if outer.facts.kind == "llm":
            last = min(last, first + _MOST_COMPARED)
        for node in map(self._loose.__getitem__, range(first, last)):
            # Fragments of one missing parent are side by side.
            is_apart = self._top[node].span.parent_id != top.parent_id
            if is_apart and node.facts.usage and _end(node) <= _end(outer) + _CLOCK_SLACK_NS:
                yield node


def _end(node: Node) -> int:
    return node.span.end_ns or LATEST_NS

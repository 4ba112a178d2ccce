"""Lays out a run's waterfall, a stretch at a time. Errors and findings are in every stretch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from crewtrace.report.html.waterfall import span_arguments
from crewtrace.report.tree import span_flags, span_name, span_outcome
from crewtrace.store.run_tree import RunTree, TreeSpan

STRETCH = 300
_DEEPEST = 8
_THINNEST = 0.6  # percent of the run


class Row(NamedTuple):
    node: TreeSpan
    kind: str
    name: str
    arguments: str
    flags: list[str]
    verdict: str | None  # of a rule that points at it
    depth: int
    start: float  # these two are percentages of the run
    length: float


class Gap(NamedTuple):
    """Spans that are left out, and the place of a stretch that has the nearest of them."""

    spans: int
    start: int


class Waterfall(NamedTuple):
    rows: list[Row | Gap]
    whole_s: float


def is_failed(node: TreeSpan) -> bool:
    return "error" in (node.span.status, node.span.outcome)


def flags(node: TreeSpan) -> list[str]:
    outcome = span_outcome(node)
    return [outcome] * (outcome != "ok") + span_flags(node)


def waterfall(tree: RunTree, start: int, verdicts: Mapping[str | None, str]) -> Waterfall:
    """Lay out the spans from the place `start` on. `verdicts` are by span id."""
    run, nodes = tree.run, tree.nodes
    began = min([run.start_ns, *(node.span.start_ns for node in nodes)])
    ended = max([run.end_ns, began + 1, *(node.span.end_ns or 0 for node in nodes)])
    kept = {node for node in nodes if is_failed(node) or node.id in verdicts}
    kept |= {*nodes[start : start + STRETCH], *_ancestors(nodes[start : start + 1])}

    rows: list[Row | Gap] = []
    last = -1
    for place, node in enumerate(nodes):
        if node not in kept:
            continue
        if left_out := place - last - 1:
            rows.append(Gap(left_out, max(place - STRETCH, 0) if place <= start else last + 1))
        last = place
        left, right = (
            100 * (moment - began) / (ended - began)
            for moment in (node.span.start_ns, node.span.end_ns or ended)
        )
        arguments = (f"{key}={value}" if key else value for key, value in span_arguments(node))
        rows.append(
            Row(
                node,
                *span_name(node),
                arguments=" ".join(arguments),
                flags=flags(node),
                verdict=verdicts.get(node.id),
                depth=min(node.depth, _DEEPEST),
                start=round(min(left, 100 - _THINNEST), 2),
                length=round(max(right - left, _THINNEST), 2),
            )
        )
    if left_out := len(nodes) - last - 1:
        rows.append(Gap(left_out, last + 1))
    return Waterfall(rows, (ended - began) / 1e9)


def _ancestors(nodes: Sequence[TreeSpan]) -> list[TreeSpan]:
    found = list(nodes)
    while found and found[-1].parent and len(found) <= _DEEPEST:
        found.append(found[-1].parent)
    return found

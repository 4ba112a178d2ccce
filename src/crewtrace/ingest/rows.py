"""Turns a trace's spans into rows. The rows depend only on which spans the trace has."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

from crewtrace import conventions as names
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.deduplicate import count_once
from crewtrace.ingest.run_rows import RunRow, RunSpans
from crewtrace.ingest.span_fields import text_of
from crewtrace.ingest.span_rows import SpanPlace, SpanRow, span_row
from crewtrace.ingest.tree import Node, parents_first
from crewtrace.model.span import Span

MAKE_A_RUN = ("llm", "tool", "agent")

_RUN_ID = re.compile("[0-9a-f]{32}")


def trace_rows(
    spans: Iterable[Span], definitions: Definitions
) -> tuple[list[SpanRow], list[RunRow]]:
    """Build the rows of one trace, given one copy of each of its spans. Adds to `definitions`."""
    nodes = parents_first(spans)
    count_once(nodes)
    runs = _runs(nodes)
    roots = {run.root for run in runs}
    places: dict[Node | None, SpanPlace] = {None: SpanPlace()}
    rows = {}
    for node in nodes:
        is_root = node in roots
        place = places[node] = places[None if is_root else node.parent].entering(node.fields)
        rows[node] = span_row(node, place, is_root, definitions)
    return list(rows.values()), [run.row(rows, definitions) for run in runs]


def _runs(nodes: list[Node]) -> list[RunSpans]:
    """Group spans by the run that each names, or else its parent's, or else the trace's."""
    trace_id = nodes[0].span.trace_id
    for node in nodes:
        inherited = node.parent.run_id if node.parent else None
        stated = text_of(node.span.attributes, names.RUN_ID)
        node.run_id = run_id_of(stated) if stated else inherited
    named = {node.run_id for node in nodes} - {None}
    # Around runs of ours, another tool's agent span only describes the same kickoff again.
    makes_a_run = ("llm", "tool") if named else MAKE_A_RUN
    rest = [node for node in nodes if node.run_id is None]
    # A span of ours that names no run was made outside any kickoff, as by a bare `llm.call()`.
    others = (node.fields.kind for node in rest if not node.fields.own)
    if trace_id in named or any(kind in makes_a_run for kind in others):
        for node in rest:
            node.run_id = trace_id
    members: dict[str, list[Node]] = {}
    for node in nodes:
        if node.run_id:
            members.setdefault(node.run_id, []).append(node)
    # An application's span may name a run from a trace of its own, and must not double the run.
    return [
        RunSpans(run_id, run_nodes)
        for run_id, run_nodes in members.items()
        if any(node.fields.own or node.fields.kind != "other" for node in run_nodes)
    ]


def run_id_of(stated: str) -> str:
    """Give the id that the store has for a run that a span names."""
    if _RUN_ID.fullmatch(stated.lower()):
        return stated.lower()
    return hashlib.sha256(stated.encode()).hexdigest()[:32]

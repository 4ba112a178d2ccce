"""Reads a run's spans, and arranges them as a tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from crewtrace import conventions as names
from crewtrace.errors import CrewtraceError
from crewtrace.model.run import RunDetails
from crewtrace.model.span import UNTIMED
from crewtrace.model.stored_span import StoredSpan
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.runs import ambiguous, one
from crewtrace.store.selection import Selection
from crewtrace.store.spans import in_runs
from crewtrace.store.sql_text import is_among
from crewtrace.store.user_query import parsed

_MESSAGE_COLUMNS = {
    "system_instructions": names.SYSTEM_INSTRUCTIONS,
    "input_messages": names.INPUT_MESSAGES,
    "output_messages": names.OUTPUT_MESSAGES,
}


@dataclass(eq=False)
class TreeSpan:
    """A span in its place. Totals cover the span and everything under it."""

    span: StoredSpan
    attributes: dict[str, Any]
    parent: TreeSpan | None = None
    children: list[TreeSpan] = field(default_factory=list)
    depth: int = 0
    tokens: int | None = None
    cost_usd: float | None = None

    @property
    def id(self) -> str:
        return self.span.span_id

    @property
    def duration_s(self) -> float | None:
        start_ns, end_ns = self.span.start_ns, self.span.end_ns
        return None if end_ns is None or start_ns in UNTIMED else (end_ns - start_ns) / 1e9


@dataclass(frozen=True)
class RunTree:
    run: RunDetails
    nodes: list[TreeSpan]  # each span once, parents before their children, siblings by time

    def find(self, prefix: str) -> TreeSpan:
        found = [node for node in self.nodes if node.id.startswith(prefix)]
        if len(found) == 1:
            return found[0]
        if found:
            raise ambiguous("span", prefix, [node.id for node in found])
        raise CrewtraceError(
            f"This run has no span {prefix}. Leave out --span to see the ids of its spans."
        )


def load_trees(db: SqlRunner, runs: Sequence[RunDetails], *, messages: bool) -> list[RunTree]:
    """Read the runs' spans. Messages are most of their size, and are attributes only if asked."""
    columns = [*StoredSpan.__match_args__, "attributes", *(_MESSAGE_COLUMNS if messages else ())]
    width = len(StoredSpan.__match_args__)
    nodes: dict[str, list[TreeSpan]] = defaultdict(list)
    for row in db.rows(
        f"SELECT {', '.join(columns)} FROM stored_spans WHERE {in_runs(runs)}"
        " ORDER BY start_ns, end_ns, span_id"
    ):
        node = TreeSpan(StoredSpan(*row[:width]), parsed(row[width]))
        for key, value in zip(_MESSAGE_COLUMNS.values(), row[width + 1 :], strict=False):
            if value is not None:
                node.attributes[key] = value
        nodes[node.span.run_id].append(node)
    return [RunTree(run, _arranged(nodes[run.run_id], run.root_span_id)) for run in runs]


def load_messages(db: SqlRunner, run: RunDetails, nodes: Sequence[TreeSpan]) -> None:
    """Add their messages to some spans of a tree that was read without any."""
    if not (by_id := {node.id: node for node in nodes if node.span.kind == "llm"}):
        return
    for span_id, *values in db.rows(
        f"SELECT span_id, {', '.join(_MESSAGE_COLUMNS)} FROM stored_spans"
        f" WHERE {in_runs([run])} AND {is_among(by_id, 'span_id')}"
    ):
        pairs = zip(_MESSAGE_COLUMNS.values(), values, strict=True)
        by_id[span_id].attributes.update(pair for pair in pairs if pair[1] is not None)


def load_run(
    db: SqlRunner, selection: Selection, prefix: str | None, *, messages: bool = False
) -> RunTree:
    """Read the tree of the run that `runs.one` finds."""
    return load_trees(db, [one(db, selection, prefix)], messages=messages)[0]


def _arranged(nodes: list[TreeSpan], root_id: str | None) -> list[TreeSpan]:
    by_id = {node.id: node for node in nodes}
    children: dict[str | None, list[TreeSpan]] = defaultdict(list)
    for node in nodes:
        children[node.span.parent_span_id].append(node)
    tops = [node for node in nodes if node.id == root_id]
    tops += [node for node in nodes if node.span.parent_span_id not in by_id]

    placed: dict[str, TreeSpan] = {}
    # Spans that no top reaches hang from a cycle of parents. It is opened at its earliest span.
    for top in [*tops, *nodes]:
        if top.id not in placed:
            placed.update((node.id, node) for node in _descend(top, children, placed))
    ordered = list(placed.values())
    for node in reversed(ordered):
        own = [node.span.input_tokens, node.span.output_tokens]
        node.tokens = _known_sum(own + [child.tokens for child in node.children])
        node.cost_usd = _known_sum([node.span.cost_usd, *(c.cost_usd for c in node.children)])
    return ordered


def _descend(
    top: TreeSpan, children: dict[str | None, list[TreeSpan]], placed: dict[str, TreeSpan]
) -> Iterator[TreeSpan]:
    pending = [top]  # no recursion: a chain of spans can be any length
    while pending:
        node = pending.pop()
        yield node
        node.children = [c for c in children[node.id] if c is not top and c.id not in placed]
        for child in node.children:
            child.parent, child.depth = node, node.depth + 1
        pending += reversed(node.children)


def _known_sum(values: list[Any]) -> Any:
    known = [value for value in values if value is not None]
    return sum(known) if known else None

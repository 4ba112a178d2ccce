"""Stored runs, and one run's spans as a tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from crewtrace import conventions as names
from crewtrace.errors import CrewtraceError
from crewtrace.store.selection import Selection
from crewtrace.store.sql_text import literal
from crewtrace.store.user_query import parsed
from crewtrace.text import count, listing

if TYPE_CHECKING:
    from crewtrace.store.protocol import Store

Row = dict[str, Any]

_MESSAGE_COLUMNS = {
    "system_instructions": names.SYSTEM_INSTRUCTIONS,
    "input_messages": names.INPUT_MESSAGES,
    "output_messages": names.OUTPUT_MESSAGES,
}


@dataclass(eq=False)
class TreeSpan:
    """A span in its place. Totals cover the span and everything under it."""

    span: Row  # a row of stored_spans
    attributes: dict[str, Any]
    parent: TreeSpan | None = None
    children: list[TreeSpan] = field(default_factory=list)
    depth: int = 0
    tokens: int | None = None
    cost_usd: float | None = None

    @property
    def id(self) -> str:
        return str(self.span["span_id"])

    @property
    def duration_s(self) -> float | None:
        end = self.span["end_ns"]
        return None if end is None else (end - self.span["start_ns"]) / 1e9


@dataclass(frozen=True)
class RunTree:
    run: Row  # a row of stored_runs
    nodes: list[TreeSpan]  # each span once, parents before their children, siblings by time

    def find(self, beginning: str) -> TreeSpan:
        found = [node for node in self.nodes if node.id.startswith(beginning)]
        if len(found) == 1:
            return found[0]
        if found:
            raise _ambiguous("span", beginning, [node.id for node in found])
        raise CrewtraceError(
            f"This run has no span {beginning}. Leave out --span to see the ids of its spans."
        )


def list_runs(db: Store, selection: Selection) -> list[Row]:
    """Oldest first."""
    return db.dicts(
        "SELECT * EXCLUDE (inputs, output, state) "
        f"FROM ({selection.sql()}) AS selected ORDER BY start_ns, run_id"
    )


def load_run(
    db: Store, selection: Selection, beginning: str | None, *, messages: bool = False
) -> RunTree:
    """The selected run whose id, or else whose trace's id, begins so. None means the newest.

    Model calls' messages are most of a run's size, and are among the attributes only if asked for.
    """
    run = _find_run(db, selection, beginning)
    columns = "*" if messages else f"* EXCLUDE ({', '.join(_MESSAGE_COLUMNS)})"
    spans = db.dicts(
        f"SELECT {columns} FROM stored_spans WHERE run_id = {literal(run['run_id'])} "
        f"AND start_ns BETWEEN {run['first_ns']} AND {run['last_ns']} "
        "ORDER BY start_ns, end_ns, span_id"
    )
    return RunTree(run, _arranged(list(map(_node, spans)), run["root_span_id"]))


def _node(span: Row) -> TreeSpan:
    attributes = parsed(span.pop("attributes"))
    for column, key in _MESSAGE_COLUMNS.items():
        if (value := span.pop(column, None)) is not None:
            attributes[key] = value
    return TreeSpan(span, attributes)


def _find_run(db: Store, selection: Selection, beginning: str | None) -> Row:
    selected = f"SELECT * FROM ({selection.sql()}) AS selected"
    among = "in the store" if selection == Selection() else f"among {selection.describe()}"
    if beginning is None:
        for run in db.dicts(f"{selected} ORDER BY start_ns DESC, run_id DESC LIMIT 1"):
            return run
        raise CrewtraceError(f"There is no run {among}. `crewtrace runs` lists what there is.")
    for column in ("run_id", "trace_id"):
        matching = f"{selected} WHERE starts_with({column}, {literal(beginning)})"
        ids = [id_ for (id_,) in db.rows(f"SELECT run_id FROM ({matching}) AS m ORDER BY 1")]
        if len(ids) == 1:
            return db.dicts(matching)[0]
        if ids:
            raise _ambiguous("run", beginning, ids)
    raise CrewtraceError(f"There is no run {beginning} {among}. `crewtrace runs` lists their ids.")


def _ambiguous(noun: str, beginning: str, ids: list[str]) -> CrewtraceError:
    return CrewtraceError(
        f"{beginning} matches {count(len(ids), noun)}: {listing(ids, 3)}. Give more of the id."
    )


def _arranged(nodes: list[TreeSpan], root_id: str | None) -> list[TreeSpan]:
    by_id = {node.id: node for node in nodes}
    children: dict[str | None, list[TreeSpan]] = defaultdict(list)
    for node in nodes:
        children[node.span["parent_span_id"]].append(node)
    tops = [node for node in nodes if node.id == root_id]
    tops += [node for node in nodes if node.span["parent_span_id"] not in by_id]

    placed: dict[str, TreeSpan] = {}
    # Spans that no top reaches hang from a cycle of parents. It is opened at its earliest span.
    for top in [*tops, *nodes]:
        if top.id not in placed:
            placed.update((node.id, node) for node in _descend(top, children, placed))
    ordered = list(placed.values())
    for node in reversed(ordered):
        own = [node.span["input_tokens"], node.span["output_tokens"]]
        node.tokens = _known_sum(own + [child.tokens for child in node.children])
        node.cost_usd = _known_sum([node.span["cost_usd"], *(c.cost_usd for c in node.children)])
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

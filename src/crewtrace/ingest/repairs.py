"""Corrects what another tool's span gets wrong, from the spans around it."""

from __future__ import annotations

from crewtrace.ingest.dialects.values import decoded, member
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.ingest.tree import Node

_STRUCTURE = frozenset({"crew", "flow", "method", "task", "agent"})
_AGENTS_SDK = '.openai_agents"'  # the end of the scope's name, in OpenInference and Traceloop


def repair(nodes: list[Node]) -> None:
    """Apply every repair that the trace needs. `nodes` are parents first."""
    for node in nodes:
        if (outcome := node.fields.parent_outcome) and node.parent:
            call = node.parent.fields
            call.outcome = "blocked" if call.outcome == "blocked" else outcome
    if any(node.fields.own for node in nodes):
        _drop_second_descriptions(nodes)
    if any(node.fields.delegation and not node.fields.own for node in nodes):
        _name_coworkers(nodes)
    if any(_AGENTS_SDK in origin for origin in {node.span.origin for node in nodes}):
        _fail_with_the_last_agent(nodes)


def _drop_second_descriptions(nodes: list[Node]) -> None:
    """Ignore the spans that another instrumentor wraps around our crews, tasks and agents."""
    in_a_run: set[Node | None] = set()
    for node in nodes:
        if node.fields.own or node.parent in in_a_run:
            in_a_run.add(node)
    wrappers: set[Node | None] = set()
    for node in reversed(nodes):
        if node.fields.kind not in _STRUCTURE:
            continue
        if node.fields.own:
            wrappers.add(node.parent)
        elif node in wrappers and node in in_a_run:
            node.fields = SpanFields()
            wrappers.add(node.parent)


def _name_coworkers(nodes: list[Node]) -> None:
    """Attribute calls under a delegation to the coworker, for whom some tools record no span."""
    working: dict[Node | None, str] = {}
    for node in nodes:
        fields, coworker = node.fields, working.get(node.parent)
        if coworker is not None and fields.kind == "other":
            working[node] = coworker
        elif coworker is not None and fields.kind not in _STRUCTURE:
            fields.coworker = coworker
        if fields.delegation and not fields.own:
            arguments = decoded(fields.arguments)
            named = member(arguments, "coworker", "co_worker") if type(arguments) is dict else None
            working[node] = named.strip() if isinstance(named, str) else ""


def _fail_with_the_last_agent(nodes: list[Node]) -> None:
    """Fail a run of OpenAI's Agents SDK if its last agent failed. Its own span always says `ok`."""
    top_of: dict[Node | None, Node] = {}
    last: dict[Node, Node] = {}
    for node in nodes:
        if top := top_of.get(node.parent):
            top_of[node] = top
            if node.fields.kind == "agent":
                last[top] = max(last.get(top, node), node, key=lambda it: it.span.end_ns or 0)
        elif _AGENTS_SDK in node.span.origin:
            top_of[node] = node
    for top, agent in last.items():
        if agent.failed:
            top.fields.outcome = "error"
